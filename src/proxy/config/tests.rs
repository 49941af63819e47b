//! The example files and the manual, kept in step with what is read.

use super::*;

const MANUAL: &str = include_str!("../../../docs/configuration.md");

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn parse(text: &str) -> Result<Config, String> {
    let inputs = Inputs { upstream: "http://origin".parse().ok(), ..Inputs::default() };
    inputs.parse(text).map_err(|error| error.message)
}

fn route(text: &str) -> Vec<(&'static str, String)> {
    parse(text).unwrap().site.routes.all().last().unwrap().settings()
}

#[test]
fn a_permission_check_can_have_only_what_its_route_gives() {
    for (check, problem) in [
        ("path = '/repos/{name}'", "no parameter {name}"),
        ("path = 'repos'", "expected a path"),
        ("path = '/a', tags = ['{owner}']", "no parameter {owner}"),
        ("path = '/a', tags = ['{$.id}']", "only parameters"),
        ("path = '/a', tags = ['{claims.sub}']", "needs a [session]"),
        ("path = '/a', key = ['role']", "JSON pointer"),
    ] {
        let error = parse(&format!("route = [{{ path = '/{{repo}}', authorize = {{ {check} }} }}]")).err();
        assert!(error.as_ref().is_some_and(|error| error.contains(problem)), "{check}: {error:?}");
    }
}

#[test]
fn settings_that_would_let_the_wrong_users_share_are_warned_of() {
    let jwks = "jwks = 'https://idp.example/keys', issuer = 'i'";
    for (risky, safe, warning) in [
        (
            format!("session.jwt = {{ {jwks}, require.email_verified = true }}"),
            format!("session.jwt = {{ {jwks}, require.client_id = 'shop' }}"),
            "must name your client",
        ),
        (
            "upstream.headers.Authorization = 'x'\ndefaults.authorize.path = '/me'".into(),
            "upstream.headers.x-proxy = 'x'\ndefaults.authorize.path = '/me'".into(),
            "cannot tell users apart",
        ),
        (
            "upstream.headers.authorization = 'x'\nroute = [{ path = '/a', authorize.path = '/me' }]".into(),
            "route = [{ path = '/a', authorize.path = '/me' }]".into(),
            "cannot tell users apart",
        ),
        (
            "route = [{ path = '/a', authorize.path = '/me', credentials = 'partition' }]".into(),
            "defaults.authorize.path = '/me'\nroute = [{ path = '/a', credentials = 'partition' }]".into(),
            "does nothing with `authorize`",
        ),
    ] {
        let warns = |text| parse(text).unwrap().warnings.iter().any(|said| said.contains(warning));
        assert!(warns(&risky), "{risky}");
        assert!(!warns(&safe), "{safe}");
    }
}

#[test]
fn every_example_file_loads() {
    let files: Vec<_> =
        root().join("config").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    let examples: Vec<_> =
        files.iter().filter(|file| file.extension().is_some_and(|ending| ending == "toml")).collect();
    assert!(examples.len() >= 3);
    for file in examples {
        let loaded = Inputs { file: Some(file.clone()), ..Inputs::default() }.load();
        let mut warnings = loaded.map(|config| config.warnings).unwrap();
        // The shop shares its pages on purpose, and its config says so.
        warnings.retain(|warning| !(warning.contains("shop.toml") && warning.contains("session.forward")));
        assert_eq!(warnings, [""; 0]);
    }
}

#[test]
fn every_example_in_the_docs_loads() {
    let pages = root()
        .join("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([root().join("README.md")]);
    let mut examples = 0;
    for page in pages.filter(|page| page.extension().is_some_and(|ending| ending == "md")) {
        for block in std::fs::read_to_string(&page).unwrap().split("```toml\n").skip(1) {
            let example = block.split("```").next().unwrap().replace("${", "{");
            assert_eq!(parse(&example).err(), None, "{}: {example}", page.display());
            examples += 1;
        }
    }
    assert!(examples >= 5);
}

#[test]
fn the_manual_has_a_row_for_every_setting_and_for_nothing_else() {
    let tables = [
        ("server.", listeners::SERVER),
        ("server.tls.", listeners::TLS),
        ("admin.", listeners::ADMIN),
        ("upstream.", upstream::UPSTREAM),
        ("upstream.tls.", listeners::TLS),
        ("redis.", REDIS),
        ("redis.tls.", listeners::TLS),
        ("memory.", MEMORY),
        ("session.", session::SESSION),
        ("session.jwt.", session::JWT),
        ("session.lookup.", session::LOOKUP),
        ("warm.", WARM),
        ("postgres.", postgres::POSTGRES),
        ("", route::DEFAULTS),
        ("", route::ROUTE_ONLY),
        ("refresh.", rules::REFRESH),
        ("key.", rules::KEY),
        ("graphql.", rules::GRAPHQL),
        ("error_if.", rules::ERROR_IF),
        ("invalidates.", purging::INVALIDATES),
        ("authorize.", authorize::AUTHORIZE),
        ("bloom.", route::BLOOM),
        ("rate_limit.", route::RATE_LIMIT),
    ];
    let all = tables.iter().flat_map(|(table, keys)| keys.iter().map(move |key| format!("{table}{key}")));
    let is_table = |key: &String| {
        !matches!(&**key, "upstream" | "session" | "graphql" | "refresh")
            && tables.iter().any(|(table, _)| *table == format!("{key}."))
    };
    let mut read: Vec<_> = all.filter(|key| !is_table(key)).collect();
    let mut listed: Vec<_> =
        MANUAL.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    read.sort();
    listed.sort_unstable();
    assert_eq!(listed, read);
}

#[test]
fn the_manual_gives_the_real_defaults_of_a_route() {
    for (key, value) in route("") {
        let row = MANUAL.lines().find(|line| line.starts_with(&format!("| `{key}` |"))).unwrap();
        let plain = |text: &str| text.replace(".0", "").replace(['`', '"', '[', ']', ' '], "");
        assert_eq!(plain(row.split('|').nth(2).unwrap()), plain(&value), "{key}");
    }
}

#[test]
fn spelling_that_people_vary_reads_the_same() {
    let clean =
        route("[[route]]\npath = '/a'\nttl = '5m'\nmode = 'wait'\nmax_body = 1024\nallow_methods = ['GET']");
    let typed = "[[route]]\r\npath = ' /a '\r\nttl = '5M '\r\nmode = 'Wait'\r\nmax_body = '1 kib'\r\nallow_methods = 'get'";
    assert_eq!(route(typed), clean);
}

#[test]
fn inherited_times_are_capped_at_ttl_and_a_routes_own_refresh_is_refused() {
    let settings = route("[[route]]\npath = '/a'\nttl = 5");
    for key in ["refresh", "negative_ttl"] {
        assert!(settings.contains(&(key, "5s".into())), "{key}");
    }
    assert!(parse("[[route]]\npath = '/a'\nttl = 5\nrefresh = 6").is_err());
}

#[test]
fn a_learned_refresh_is_inherited_within_ttl_and_needs_both_bounds_in_order() {
    let inherit = |own: &str| {
        route(&format!("defaults.refresh = {{ min = 5, max = '1h' }}\n[[route]]\npath = '/a'\n{own}"))
    };
    for (own, shown) in
        [("", "5s to 1h"), ("ttl = 9", "5s to 9s"), ("ttl = 2", "2s to 2s"), ("refresh = 7", "7s")]
    {
        assert!(inherit(own).contains(&("refresh", shown.into())), "{own}");
    }
    for (bounds, mistake) in [
        ("min = 5", "`max`: this is missing"),
        ("min = 0, max = 5", "above zero"),
        ("min = 1, max = '4000d'", "over ten years"),
        ("min = 6, max = 5", "longer than `max`"),
        ("min = 5, max = '2h'", "its `max` is longer than `ttl`"),
    ] {
        let refused = parse(&format!("defaults.refresh = {{ {bounds} }}")).err().unwrap();
        assert!(refused.contains(mistake), "{refused}");
    }
}

#[test]
fn a_mistake_never_repeats_a_secret() {
    for text in [
        "redis.url = 'redi://user:hunter2@host'",
        "admin.token = 'hunter2 hunter2'",
        "admin.token = hunter2",
        "upstreams.a.url = 'http://user:hunter2@host'",
        "upstream.headers = { x-key = \"hunter2\\u0000\" }",
    ] {
        assert!(parse(text).is_err_and(|message| !message.contains("hunter2")), "{text}");
    }
}
