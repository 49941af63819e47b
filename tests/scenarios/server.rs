//! The program: its listeners, commands and admin API.

mod admin;
mod cli;
mod limits;
mod reload;
mod shutdown;
mod tls;
mod unix;
