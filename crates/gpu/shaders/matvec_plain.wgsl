// Does the work of `group` if it is one of the projection `$`. Otherwise counts that one's groups off.
fn $_project(group: ptr<function, u32>) -> bool {
    let groups = (p.$_rows + 3) / 4 * p.tokens;
    if *group >= groups {
        *group -= groups;
        return false;
    }
    let token = *group % p.tokens;
    let row = *group / p.tokens * 4;
    let sums = $_products(token, row) * norm_factor();
    if thread < 4 { $_finish(token, row + thread, sums[thread]); }
    return true;
}
