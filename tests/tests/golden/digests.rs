//! The digests by which a stored run identifies its tasks, policies and agent.

use crate::check::run_checks;
use crate::fixture::Workspace;

#[test]
fn digests_of_tasks_policies_and_agents_equal_the_released_ones() {
    for workspace in Workspace::for_each_release() {
        workspace.build_task_image();
        run_checks(&workspace, "digests");
    }
}
