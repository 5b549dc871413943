//! Measures memory, which takes a process for each run.

use std::ffi::OsStr;
use std::process::Command;

use serde::de::DeserializeOwned;

use crate::Result;

/// Runs this program with `args`, and reads the JSON that it prints.
pub fn in_a_new_process<T: DeserializeOwned>(
    args: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Result<T> {
    let output = Command::new(std::env::current_exe()?).args(args).output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// The most memory that the process has held. It is NaN except on Linux.
pub fn peak_megabytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    line.and_then(|kilobytes| kilobytes.trim().parse::<f64>().ok())
        .map_or(f64::NAN, |kb| kb / 1024.0)
}

/// Lowers the peak to what the process holds now, and gives that.
pub fn reset_peak() -> f64 {
    std::fs::write("/proc/self/clear_refs", "5").map_or(f64::NAN, |()| peak_megabytes())
}
