//! Ctrl-C and SIGTERM.

use tokio::sync::watch;

/// From now on Ctrl-C and SIGTERM are reported instead of ending the process.
pub fn watch() -> std::io::Result<watch::Receiver<()>> {
    let (sender, receiver) = watch::channel(());
    // A runtime of their own hears them even while every worker is busy.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let in_runtime = runtime.enter();
    #[cfg(unix)]
    let streams = {
        use tokio::signal::unix::{SignalKind, signal};
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]
    };
    #[cfg(windows)]
    let streams = [tokio::signal::windows::ctrl_c()?];
    for mut signals in streams {
        let sender = sender.clone();
        tokio::spawn(async move { while signals.recv().await.is_some() && sender.send(()).is_ok() {} });
    }
    drop(in_runtime);
    std::thread::Builder::new().spawn(move || runtime.block_on(sender.closed()))?;
    Ok(receiver)
}

/// Ends at the first signal from now on.
pub fn first() -> std::io::Result<impl Future<Output = ()>> {
    let mut signals = watch()?;
    Ok(async move { drop(signals.changed().await) })
}
