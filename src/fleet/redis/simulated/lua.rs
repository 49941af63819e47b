//! Runs the real scripts on a simulated store, in Lua 5.1 and with Redis's conversions of values.

use std::cell::RefCell;
use std::collections::HashMap;

use bytes::Bytes;
use mlua::{Function, Lua, MultiValue, Table, Value};

use super::protocol::{Command, Resp};
use super::store::Store;

/// Makes the `redis` table from a function that runs one command. Returns a function that runs a script.
const PRELUDE: &str = "
local run = ...
redis = { pcall = run }
function redis.call(...)
  local reply = run(...)
  if type(reply) == 'table' and reply.err then error(reply) end
  return reply
end
return function(script, keys, args)
  KEYS, ARGV = keys, args
  local succeeded, reply = pcall(script)
  if not succeeded and type(reply) ~= 'table' then error(reply) end
  return reply
end";

thread_local! {
    /// Scripts keep no state, so every simulation on a thread can use the same compiled ones.
    static INTERPRETER: RefCell<Interpreter> = RefCell::new(Interpreter::new());
}

struct Interpreter {
    lua: Lua,
    run_script: Function,
    /// By the address of their source.
    compiled: HashMap<*const u8, Function>,
}

/// Runs a command or a script. An error in a script's own code is a panic.
pub(super) fn execute(store: &mut Store, command: &Command) -> Resp {
    match command {
        Command::Plain(words) => store.run(words),
        Command::Eval { source, keys, args, .. } => {
            INTERPRETER.with_borrow_mut(|interpreter| interpreter.eval(store, source, keys, args))
        }
    }
}

impl Interpreter {
    fn new() -> Self {
        let lua = Lua::new();
        let run_command = lua.create_function(|lua, words: MultiValue| {
            let words: Vec<_> = words.iter().map(word).collect();
            let reply = lua.app_data_mut::<Store>().unwrap().run(&words);
            Ok(to_lua(lua, reply))
        });
        let run_script = lua.load(PRELUDE).call(run_command.unwrap()).unwrap();
        Self { lua, run_script, compiled: HashMap::new() }
    }

    fn eval(&mut self, store: &mut Store, source: &'static str, keys: &[Bytes], args: &[Bytes]) -> Resp {
        let lua = &self.lua;
        let script = self
            .compiled
            .entry(source.as_ptr())
            .or_insert_with(|| lua.load(source.replacen("#!lua", "--", 1)).into_function().unwrap());
        let [keys, args] = [keys, args].map(|words| {
            lua.create_sequence_from(words.iter().map(|word| lua.create_string(word).unwrap())).unwrap()
        });
        lua.set_app_data(std::mem::take(store));
        let reply = self.run_script.call::<Value>((&*script, keys, args));
        *store = lua.remove_app_data().unwrap();
        from_lua(&reply.unwrap_or_else(|error| panic!("{error}\n{source}")))
    }
}

fn word(value: &Value) -> Bytes {
    match value {
        Value::String(text) => Bytes::copy_from_slice(&text.as_bytes()),
        Value::Integer(number) => number.to_string().into(),
        Value::Number(number) => number.to_string().into(),
        other => panic!("Redis takes only strings and numbers from a script, not {other:?}"),
    }
}

fn to_lua(lua: &Lua, reply: Resp) -> Value {
    let field = |name: &str, text: String| Value::Table(lua.create_table_from([(name, text)]).unwrap());
    match reply {
        Resp::Nil => Value::Boolean(false),
        Resp::Integer(number) => Value::Integer(number),
        Resp::Bulk(bytes) => Value::String(lua.create_string(bytes).unwrap()),
        Resp::Status(text) => field("ok", text),
        Resp::Error(text) => field("err", text),
        Resp::Array(items) => {
            Value::Table(lua.create_sequence_from(items.into_iter().map(|item| to_lua(lua, item))).unwrap())
        }
    }
}

#[expect(clippy::cast_possible_truncation, reason = "Redis drops the fraction too")]
fn from_lua(value: &Value) -> Resp {
    match value {
        Value::Nil | Value::Boolean(false) => Resp::Nil,
        Value::Boolean(true) => Resp::Integer(1),
        Value::Integer(number) => Resp::Integer(*number),
        Value::Number(number) => Resp::Integer(*number as i64),
        Value::Table(table) => from_table(table),
        text => Resp::Bulk(word(text)),
    }
}

fn from_table(table: &Table) -> Resp {
    let items: Vec<_> = table.sequence_values().map(|item| from_lua(&item.unwrap())).collect();
    if !items.is_empty() {
        return Resp::Array(items);
    }
    let field = |name: &str| table.raw_get::<Option<String>>(name).unwrap();
    field("err").map(Resp::Error).or_else(|| field("ok").map(Resp::Status)).unwrap_or(Resp::Array(items))
}
