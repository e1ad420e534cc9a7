//! A kubeconfig from someone who must not run programs, or read files, as this process.

use kube::config::Kubeconfig;

use super::ConnectError;
use super::kubeconfig::Target;

const LARGEST: usize = 1 << 20;

pub(super) fn load(bytes: &[u8], context: Option<&str>) -> Result<Target, ConnectError> {
    let refuse = |why: &str| ConnectError(format!("cannot use the kubeconfig: {why}"));
    if bytes.len() > LARGEST {
        return Err(refuse("it is larger than 1 MiB"));
    }
    let mut kubeconfig = super::document::parse(bytes).map_err(|cause| refuse(&cause))?;
    if let Some(field) = dangerous_field(&kubeconfig) {
        return Err(refuse(&format!("it has {field}, which is not allowed from this source")));
    }
    if let ([only], None) = (&kubeconfig.contexts[..], &kubeconfig.current_context) {
        kubeconfig.current_context = Some(only.name.clone());
    }
    super::kubeconfig::choose(&kubeconfig, context).map_err(|cause| refuse(&cause))
}

/// In any entry, whether or not it is the one in use.
fn dangerous_field(kubeconfig: &Kubeconfig) -> Option<&'static str> {
    let of_users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let of_clusters = clusters.map(|cluster| ("certificate-authority", cluster.certificate_authority.is_some()));
    of_users.chain(of_clusters).find_map(|(field, is_there)| is_there.then_some(field))
}
