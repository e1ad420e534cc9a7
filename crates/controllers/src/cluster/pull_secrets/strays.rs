//! Deletes the Secrets that were made here for an account that has gone, or that no longer names them.

use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::context::Error;
use kube_lookout::controller::Trigger;
use kube_lookout::{Action, Context, Controller, Object, ObjectKey};

use super::pair::{self, ACCOUNT_NAME, MARK, Pair};

type Metadata = PartialObjectMeta<Secret>;

pub(super) fn controller() -> Controller<(), (), Error> {
    let marked = |secret: &Object<Metadata>| (secret.labels().get(MARK.0) == Some(MARK.1)).then(|| secret.key());
    let controller = Controller::keyed("pull-secrets-strays", (), reconcile).sharded_by(ObjectKey::namespace);
    controller.trigger(Trigger::mapped(marked).within_namespace())
}

async fn reconcile(key: ObjectKey, cx: Context<()>) -> Result<Action, Error> {
    let is_marked = |secret: &Metadata| secret.labels().get(MARK.0).is_some_and(|value| value == MARK.1);
    let secret = cx.get::<Metadata>(&key).await?.filter(|it| is_marked(it) && it.metadata.deletion_timestamp.is_none());
    let Some((secret, owner)) = secret.as_ref().and_then(|it| Some((it, it.annotations().get(ACCOUNT_NAME)?))) else {
        return Ok(Action::forget());
    };
    let is_kept_by = |account: &ServiceAccount| {
        let mut pairs = Pair::reserved_by(account)
            .into_iter()
            .chain(pair::references(account).filter_map(|it| Pair::of(account, it)))
            .peekable();
        let is_undecided =
            pairs.peek().is_none() && !pair::references(account).any(|it| it.starts_with(&Pair::prefix(account)));
        pair::is_of(&secret.metadata, account)
            && (is_undecided || pairs.any(|pair| pair.token == key.name() || pair.pull == key.name()))
    };
    for reader in [cx.clone(), cx.live()] {
        if reader.get::<ServiceAccount>((key.namespace(), owner)).await?.is_some_and(|account| is_kept_by(&account)) {
            return Ok(Action::done());
        }
    }
    cx.delete(secret).if_unchanged().await.map(|()| Action::forget())
}
