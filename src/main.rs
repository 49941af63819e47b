//! The `herdless` program.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long the allocator keeps freed memory. With its own default of a second, a stream of large
/// bodies leaves more memory idle than is in use.
const PURGE_DELAY_MILLIS: std::ffi::c_long = 10;

fn main() -> std::process::ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MILLIS);
    herdless::run_command_line()
}
