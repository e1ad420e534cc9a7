use crate::objects::NAMES;
use crate::scenario::Scenario;

#[test]
fn a_new_namespace_gets_the_account_and_a_deleted_one_returns() {
    let test = Scenario::new();
    test.shows("serviceaccounts", NAMES, "default");
    test.tell("label serviceaccount default first=yes");
    test.tell("delete serviceaccount default --wait=false");
    test.shows("serviceaccounts -l !first", NAMES, "default");
    test.agree_on("serviceaccounts");
}
