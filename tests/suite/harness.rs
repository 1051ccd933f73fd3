//! The tools that the other tests rely on.

mod process;
mod proxy;
mod servers;
mod standby;

/// A process's state letter, such as `T` for stopped; `None` once it has exited.
fn state_of(pid: u32) -> Option<char> {
    let state = if cfg!(target_os = "linux") {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(") ")?.1.to_owned()
    } else {
        let ps = std::process::Command::new("ps")
            .args(["-o", "state=", "-p", &pid.to_string()])
            .output();
        String::from_utf8(ps.unwrap().stdout).unwrap()
    };
    state.trim().chars().next().filter(|state| *state != 'Z')
}
