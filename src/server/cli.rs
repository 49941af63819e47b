//! The command line: picks the command, and gives it logs and a runtime.

mod advise;
mod args;
mod check;
mod client;
mod evidence;
mod fleet;
mod remote;
mod text;
mod warm;
mod wrong;

#[cfg(not(feature = "opentelemetry"))]
use std::convert::identity as with_traces;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tokio::runtime::Builder;
use tower::BoxError;
use tracing_subscriber::EnvFilter;

use self::args::{Args, Command, LogFormat};
use self::warm::Warmer;
use crate::proxy::config::Inputs;
use crate::server::Server;
use crate::server::demo;
#[cfg(feature = "opentelemetry")]
use crate::server::otlp::with_traces;

/// The whole of the `herdless` program. It is public only so that the binary can call it.
#[must_use]
pub fn run_command_line() -> ExitCode {
    let command = Args::parse().command;
    // With one core, a scheduler that steals work has nobody to steal from and costs more.
    let alone = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let runtime =
        if alone { Builder::new_current_thread() } else { Builder::new_multi_thread() }.enable_all().build();
    let result = runtime.map_err(|error| format!("cannot start: {error}").into()).and_then(|runtime| {
        let result = runtime.block_on(run(command));
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    if let Err(error) = &result {
        eprintln!("error: {error}");
    }
    ExitCode::from(u8::from(result.is_err()))
}

/// A command only prints its error, so that may be of any type.
async fn run(command: Command) -> Result<(), BoxError> {
    match command {
        Command::Serve { sources, upstream, log } => {
            start_logging(log.log_format);
            with_traces(Box::pin(serve(sources.inputs(upstream.upstream)?))).await
        }
        Command::Demo { sources, log, traffic, api_only } => {
            start_logging(log.log_format);
            let inputs = sources.inputs(None)?;
            match inputs.listen.as_ref().filter(|_| api_only) {
                Some(address) => demo::run_api(address).await,
                None => with_traces(Box::pin(demo::run(inputs, traffic))).await,
            }
        }
        Command::Check { sources, upstream } => {
            print(&check::report(&sources.inputs(upstream.upstream)?.load()?))
        }
        Command::Postgres { sources, upstream, uninstall } => {
            let settings = sources.inputs(upstream.upstream)?.load()?.postgres;
            let schema =
                settings.ok_or("name a file that has a [postgres] table, with --config FILE")?.schema;
            print(&if uninstall { schema.uninstall_script() } else { schema.install_script() })
        }
        Command::Explain { url, instance, variant } => {
            print(&remote::explain(&instance.client()?, &url, &variant.headers).await?)
        }
        Command::Purge { targets, soft, instance } => {
            print(&remote::purge(&instance.client()?, targets, soft).await?)
        }
        Command::Refresh { url, instance, variant } => {
            print(&remote::refresh(&instance.client()?, &url, &variant.named()?).await?)
        }
        Command::Warm { source, top, instance, variant } => {
            let report =
                Warmer { client: instance.client()?, headers: variant.named()? }.run(&source, top).await?;
            print(&report.to_string())?;
            if report.failed.is_empty() { Ok(()) } else { Err("not every URL was warmed".into()) }
        }
        Command::Advise { flags, instance } => print(&advise::advise(&instance.client()?, flags).await?),
        Command::Wrong { instance } => print(&wrong::wrong(&instance.client()?).await?),
        Command::Top { limit, instance } => print(&evidence::top(&instance.client()?, limit).await?),
        Command::Tail { flags, instance } => evidence::tail(&instance.client()?, flags).await,
        Command::Fleet { instance } => print(&fleet::report(&instance.client()?).await?),
        Command::Reload { instance } => print(&remote::reload(&instance.client()?).await?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "herdless", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    }
}

async fn serve(inputs: Inputs) -> Result<(), BoxError> {
    Server::start(inputs)?.run().await;
    Ok(())
}

/// Unlike `println!`, it does not panic when the reader is `head`.
fn print(text: &str) -> Result<(), BoxError> {
    match writeln!(std::io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write: {error}").into())
        }
        _ => Ok(()),
    }
}

/// Records of the `log` crate are left out on purpose: fred's can quote a password.
fn start_logging(format: LogFormat) {
    // After `warn`, so that a misspelt level does not silence everything.
    let filter = EnvFilter::builder()
        .parse_lossy(std::env::var("RUST_LOG").map_or("info".into(), |wanted| format!("warn,{wanted}")));
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    // A log that nobody reads any more is no reason to stop serving.
    let logs = logs.log_internal_errors(false);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}
