//! Paths that origins read in more than one way escape no guard, sharing rule or purge.

use serde_json::json;

use crate::harness::{Reply, Rig, until};
use crate::purge::purged_by;

const SHOP: &str = "[[route]]
    path = '/shop/{id}'
    tags = ['shop:{id}']
    invalidates = { tags = ['shop:{id}'], prefixes = ['/search'] }";

#[tokio::test]
async fn no_reading_of_a_path_that_an_origin_may_take_escapes_a_required_session() {
    let routes = "route = [{ path = '/account/{id}', session = 'required' }, { path = '/files/{name}' }]";
    let rig = Rig::with(&format!("session.key = 'login:{{token}}'\n{routes}")).await;

    for path in [
        "/account%2F1",
        "/account/a%2Fb",
        "/account;v=1/1",
        "/account%5C1",
        "/account;v=1/a%2Fb",
        "/account%3Bv/1",
        "/account;v%2F1",
        "/account%3Bv%2F1",
        "/account\\a%5Cb",
        "//x/account/1",
        "/\\x/account/1",
    ] {
        assert_eq!(rig.get(path).await.status, 401, "{path}");
    }
    assert_eq!(rig.get("/files/a%2Fb;v=1").await.status, 200);
}

#[tokio::test]
async fn letter_case_and_a_trailing_slash_do_not_escape_a_required_session() {
    let guarded = "{ path = '/members', session = 'required' }, { path = '/myPages/v{id}.json/', session = 'required' },
        { path = '/users/me', session = 'required' }, { path = '/users/{name}' }, { path = '/MEMBERS' }";
    for others in ["", ", { path = '/{*rest}' }", ", { path = '/{page}/' }"] {
        let rig = Rig::with(&format!("session.key = 'login:{{token}}'\nroute = [{guarded}{others}]")).await;

        for path in ["/Members", "/members/", "/%4Dembers/", "/Members;v=1", "/mypages/V1.JSON", "/users/ME"]
        {
            assert_eq!(rig.get(path).await.status, 401, "{path}");
        }
        for path in ["/MEMBERS", "/members/list", "/users/Ann", "/About/"] {
            assert_eq!(rig.get(path).await.status, 200, "{path}");
            assert_eq!(rig.get(path).await.detail(), "memory", "{path}");
        }
    }
}

#[tokio::test]
async fn a_write_in_another_case_purges_for_the_route_that_it_reaches() {
    let rig = Rig::with(SHOP).await;
    rig.get("/shop/1").await;

    rig.call("PUT", "/Shop/1/").await;

    assert_eq!(rig.get("/shop/1").await.text(), "v2");
}

#[tokio::test]
async fn a_path_with_two_readings_passes_the_guards_of_both_and_is_not_shared() {
    let rig = Rig::with(
        "session.key = 'login:{token}'
        defaults.session = 'required'
        route = [
            { path = '/files/{id}/public', session = 'off' },
            { path = '/api/{*rest}', session = 'off', rate_limit.rate = '1000/s' },
            { path = '/api/login', session = 'off', rate_limit.rate = '1/h' },
            { path = '/users/{name}', session = 'off', credentials = 'ignore' },
            { path = '/users/{name}/inbox', session = 'off', credentials = 'ignore', tags = ['inbox'] },
        ]",
    )
    .await;
    rig.get("/api/login").await;

    assert_eq!(rig.get("/files/7%2Fpublic").await.status, 401);
    assert_eq!(rig.get("/api/login;x").await.status, 429);
    assert_eq!(rig.get("/users/al%2Finbox").await.detail(), "ambiguous-path");
    assert_eq!(rig.explain("/users/al%2Finbox").await["reason"], "ambiguous-path");
}

#[tokio::test]
async fn a_users_page_is_not_shared_by_dressing_it_as_a_stylesheet() {
    let styles = "path = '/{name}.css'\nfreshness = 'force'\ncredentials = 'ignore'\nkey.cookies = []";
    for defaults in ["", "freshness = 'origin'", "key.cookies = ['sid']"] {
        let rig = Rig::with(&format!("[defaults]\n{defaults}\n[[route]]\n{styles}")).await;

        let hers = rig.get("/account;x.css").header("cookie", "sid=ann").await;

        assert_eq!(hers.detail(), "ambiguous-path", "{defaults}");
        assert_ne!(rig.get("/account;x.css").await.body, hers.body, "{defaults}");
    }
}

#[tokio::test]
async fn a_route_without_sessions_stores_nothing_that_was_fetched_with_one() {
    let rig = Rig::with(
        "session = { key = 'login:{token}', forward.id = 'x-user-id' }
        defaults.credentials = 'ignore'
        route = [{ path = '/public/{*rest}', session = 'off' }]",
    )
    .await;
    rig.redis.run(&["HSET", "login:ann", "id", "1"]).await;

    let hers = rig.get("//public/home").header("authorization", "ann").await;

    assert_eq!(hers.detail(), "ambiguous-path");
    assert_ne!(rig.get("//public/home").await.body, hers.body);
}

#[tokio::test]
async fn a_path_is_cached_only_as_far_as_the_routes_of_its_other_readings_allow() {
    for (toml, path) in [
        ("defaults.cache = false\nroute = [{ path = '/a/{id}/b', cache = true }]", "/a/7%2Fb"),
        ("route = [{ path = '/a/{id}', ttl = '1m' }]", "/a/7%2Fb"),
        ("route = [{ path = '/a/{id}', negative_ttl = 0 }]", "/a/7%2Fb"),
        ("route = [{ path = '/a/{id}', mode = 'wait' }]", "/a/7%2Fb"),
    ] {
        assert_eq!(Rig::with(toml).await.get(path).await.detail(), "ambiguous-path", "{toml}");
    }
}

#[tokio::test]
async fn a_write_is_not_cached_as_another_routes_read() {
    let routes = "route = [
        { path = '/rpc/{name}', cache_methods = ['POST'] },
        { path = '/rpc/rename', invalidates.prefixes = ['/shop'] },
    ]";
    let rig = Rig::with(routes).await;

    for _ in 0..2 {
        assert_eq!(purged_by(&rig, &["/shop/1"], rig.call("POST", "/rpc/rename;x")).await, ["/shop/1"]);
    }
}

#[tokio::test]
async fn on_any_reading_a_mutation_invalidates_and_a_query_does_not() {
    let graphql = "{ path = '/api/graphql', graphql = true, invalidates.prefixes = ['/shop'] }";
    for beside in ["", "{ path = '/api/{*rest}', cache_methods = ['GET', 'POST'] }"] {
        let rig = Rig::with(&format!("route = [{graphql}, {beside}]")).await;
        for path in ["/api/graphql;jsessionid=A", "//api/graphql"] {
            let post = |text| rig.call("POST", path).body(json!({ "query": text }).to_string());

            assert!(purged_by(&rig, &["/shop/1"], post("{ a }")).await.is_empty(), "{path} {beside}");
            assert_eq!(purged_by(&rig, &["/shop/1"], post("mutation { a }")).await, ["/shop/1"], "{path}");
        }
    }
}

#[tokio::test]
async fn a_read_only_post_does_not_purge_its_own_route_when_spelt_otherwise() {
    let rig = Rig::with("route = [{ path = '/search', cache_methods = ['GET', 'POST'] }]").await;

    for path in ["//search", "/search;jsessionid=A"] {
        assert!(purged_by(&rig, &["/search?q=1"], rig.call("POST", path)).await.is_empty(), "{path}");
    }
}

#[tokio::test]
async fn a_prefix_to_invalidate_takes_an_id_with_any_slashes() {
    let rig = Rig::with("route = [{ path = '/links/{id}', invalidates.prefixes = ['/links/{id}/'] }]").await;

    for link in ["/links/https%3A%2F%2Fshop.test", "/links/%2Fmenu"] {
        let stats = format!("{link}/stats");
        assert_eq!(purged_by(&rig, &[&stats, "/links/1/stats"], rig.call("PUT", link)).await, [&stats]);
    }
}

#[tokio::test]
async fn a_write_purges_for_each_reading() {
    let rig = Rig::with(SHOP).await;
    rig.origin.on("/top", |seen| seen.version().header("surrogate-key", "shop:a/b"));
    let targets = ["/shop/1", "/shop/2", "/search", "/top"];

    let with_parameter = purged_by(&rig, &targets, rig.call("PUT", "/shop/1;jsessionid=A")).await;
    let with_slash = purged_by(&rig, &targets, rig.call("PUT", "/shop/a%2Fb")).await;

    assert_eq!(with_parameter, ["/shop/1", "/search"]);
    assert_eq!(with_slash, ["/search", "/top"]);
}

#[tokio::test]
async fn an_entry_is_purged_by_the_url_or_tag_of_any_reading() {
    let rig = Rig::with(SHOP).await;
    let targets = ["/shop/1;v=1", "/shop%2F1", "//shop/1", "/shop/2;v=1"];
    assert!(purged_by(&rig, &targets, async {}).await.is_empty(), "each is cached");

    for aim in
        [json!({ "url": "/shop/1" }), json!({ "url": "/shop/1;jsessionid=A" }), json!({ "tag": "shop:1" })]
    {
        assert_eq!(purged_by(&rig, &targets, rig.admin_post("/purge", aim)).await, targets[..3]);
    }
}

#[tokio::test]
async fn a_prefix_to_invalidate_may_be_written_escaped() {
    let rig = Rig::with("defaults.invalidates.prefixes = ['/caf%C3%A9/']").await;

    let purged = purged_by(&rig, &["/caf%C3%A9/1", "/cafe/1"], rig.call("PUT", "/menu")).await;

    assert_eq!(purged, ["/caf%C3%A9/1"]);
}

#[tokio::test]
async fn a_bloom_filter_knows_an_id_in_any_reading() {
    let mut rig = Rig::fleet(0, "").await;
    rig.origin.set("/ids", "1\n");
    rig.origin.set("/shop", Reply::status(201).header("location", "/shop/7;jsessionid=A"));
    rig.add("route = [{ path = '/shop/{id}', bloom = { param = 'id', source = '/ids', false_positives = 1e-7 } }]").await;
    rig[0].process.until_log("bloom filter loaded").await;

    rig.call("POST", "/shop").await;
    rig.call("PUT", "/shop/a%2Fb").await;

    for (path, status) in [
        ("/shop/1;v=1", 200),
        ("/shop/7", 200),
        ("/shop/a%2Fb", 200),
        ("/shop/2;v=1", 404),
        ("/shop/a%2Fc", 404),
    ] {
        assert_eq!(rig.get(path).await.status, status, "{path}");
    }
}

#[tokio::test]
async fn a_bloom_filter_refuses_no_page_for_its_parameters_and_no_listed_id_for_its_slash() {
    let mut rig = Rig::fleet(0, "").await;
    rig.origin.set("/ids", r#"["@shop/menu", "a;b"]"#);
    let bloom = "bloom = { param = 'id', source = '/ids', false_positives = 1e-7 }";
    rig.add(&format!(
        "route = [{{ path = '/p/{{id}}', {bloom} }}, {{ path = '/p/{{id}}/{{version}}', {bloom} }}, {{ path = '/p/new' }}]"
    ))
    .await;
    for unknown in ["/p/x", "/p/x/1"] {
        until("the filter loads", async || rig.get(unknown).await.status == 404).await;
    }

    for (path, status) in [
        ("/p/new;jsessionid=A", 200),
        ("/p/;jsessionid=A", 200),
        ("/p/a;b", 200),
        ("/p/@shop%2Fmenu", 200),
        ("/p/@shop%2Fstock", 404),
        ("/p;v=1/x", 404),
    ] {
        assert_eq!(rig.get(path).await.status, status, "{path}");
    }
}

#[tokio::test]
async fn turning_sessions_off_where_there_are_none_makes_no_path_ambiguous() {
    let rig = Rig::with("route = [{ path = '/{scope}/{name}', session = 'off' }]").await;

    rig.get("/@shop%2Fmenu").await;
    rig.get("/@shop%2Fmenu").await;

    assert_eq!(rig.origin.calls("/@shop%2Fmenu"), 1);
}

#[tokio::test]
async fn readings_on_one_route_count_once_against_its_rate() {
    let rig = Rig::with("route = [{ path = '/a/{id}', rate_limit.rate = '2/h' }]").await;

    for status in [200, 200, 429] {
        assert_eq!(rig.get("/a/b%2Fc;v=1").await.status, status);
    }
}

#[tokio::test]
async fn a_405_for_another_reading_says_what_is_allowed() {
    let rig = Rig::with("route = [{ path = '/a/{id}', allow_methods = ['GET'] }]").await;

    let answer = rig.call("PUT", "/a/b%2Fc").await;

    assert_eq!((answer.status, answer.header("allow")), (405, Some("GET")));
}

#[tokio::test]
async fn a_path_with_too_many_readings_is_refused() {
    let rig = Rig::start().await;

    assert_eq!(rig.get("/a/b%2Fc/d%5Ce/f%3Bg").await.status, 200);
    assert_eq!(rig.get("//a/b%2Fc/d%5Ce/f%3Bg/h\\i").await.status, 400);
}
