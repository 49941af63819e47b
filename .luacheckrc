std = "lua51"
max_line_length = 120

files["src"] = {
  read_globals = { "redis", "KEYS", "ARGV", "bit", "cjson", "cmsgpack", "struct" },
}

files["bench"] = {
  read_globals = { "wrk" },
  globals = { "init", "delay", "request", "response", "done" },
}
