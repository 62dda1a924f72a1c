//! Runs a command as a child, and stays out of its way: signals go down to it, and its fate comes back up.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::ptr::null_mut;

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, c_int, sigset_t};

/// Left to act on this process, so that a shell sees the job stop and go on.
const JOB_CONTROL: [c_int; 4] = [SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT];

/// Waits for the command, passing on the signals that this process is sent meanwhile. `before_end` comes before those
/// that ask it to end.
pub fn run(command: &mut Command, before_end: impl Fn()) -> io::Result<ExitStatus> {
    let awaited = all_signals_but(&JOB_CONTROL);
    let mut inherited = all_signals_but(&[]);
    // SAFETY: both sets are initialised. Children cannot be waited for while SIGCHLD is ignored.
    let (parent, on_child) = unsafe {
        libc::sigprocmask(libc::SIG_BLOCK, &awaited, &mut inherited);
        (libc::getpid(), libc::signal(SIGCHLD, libc::SIG_DFL))
    };
    // SAFETY: the closure makes only calls that are safe between fork and exec.
    unsafe {
        command.pre_exec(move || {
            // SIGKILL cannot be passed on, so the kernel is asked to.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            if libc::getppid() != parent {
                libc::raise(libc::SIGKILL);
            }
            libc::signal(SIGCHLD, on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &inherited, null_mut());
            Ok(())
        })
    };
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if let Some(signal) = next_signal_for_child(&awaited) {
            if [SIGTERM, SIGINT, SIGHUP].contains(&signal) {
                before_end();
            }
            // SAFETY: the child has not been waited for, so the id is still its own.
            unsafe { libc::kill(child.id().cast_signed(), signal) };
        }
    }
}

/// Ends this process as the child ended.
pub fn mirror(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or_default() as u8) };
    // SAFETY: plain calls with an initialised set. A core dump of ours would overwrite the child's.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_SETMASK, &all_signals_but(&[signal]), null_mut());
        libc::raise(signal);
    }
    // The first process of a container survives its own signals.
    ExitCode::from(128 + signal as u8)
}

/// Waits for one signal. The terminal sends Ctrl-C and the like to the child too, which must not get them twice;
/// its hang-up may reach only us.
fn next_signal_for_child(awaited: &sigset_t) -> Option<c_int> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: the set is initialised, and zero is a valid `siginfo_t`.
    let (signal, origin) = unsafe { (libc::sigwaitinfo(awaited, info.as_mut_ptr()), info.assume_init().si_code) };
    (signal > 0 && signal != SIGCHLD && (origin != libc::SI_KERNEL || signal == SIGHUP)).then_some(signal)
}

fn all_signals_but(excluded: &[c_int]) -> sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set.
    unsafe {
        libc::sigfillset(set.as_mut_ptr());
        for &signal in excluded {
            libc::sigdelset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}
