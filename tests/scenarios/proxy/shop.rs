//! The example shop, behind the proxy with its own config file.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::harness::{Answer, Call, Instance, Process, Redis, Setup};

struct Shop {
    app: Process,
    proxy: Instance,
    _redis: Redis,
}

impl Shop {
    async fn open() -> Self {
        // `cargo test` builds the examples, unless it is given `--test`.
        let program = Path::new(env!("CARGO_BIN_EXE_herdless")).with_file_name("examples").join("shop");
        let redis = Redis::start().await;
        let app =
            Process::spawn(Command::new(program).args(["--listen", "127.0.0.1:0", "--redis", &redis.url()]));
        let address: SocketAddr = last_field(&app.until_log("address=").await).parse().unwrap();
        let url = format!("http://{address}");
        let setup = Setup::new(&url).toml(include_str!("../../../config/shop.toml"));
        let proxy = setup.toml(&format!("upstream.url = '{url}'")).redis(&redis.url()).start().await;
        Self { app, proxy, _redis: redis }
    }

    fn post(&self, path: &str, code: &str) -> Call {
        self.proxy.call("POST", path).json(&json!({ "phone": "5550100", "code": code }))
    }

    async fn code(&self) -> String {
        assert_eq!(self.post("/login/code", "").await.status, 202);
        last_field(&self.app.until_log("login code").await).to_owned()
    }

    async fn log_in(&self, code: &str) -> Answer {
        self.post("/login", code).await
    }
}

fn last_field(line: &str) -> &str {
    line.rsplit('=').next().unwrap()
}

#[tokio::test]
async fn a_user_logs_in_reads_from_the_cache_updates_and_reads_the_update() {
    let shop = Shop::open().await;
    let proxy = &shop.proxy;
    let rename = || proxy.call("PUT", "/shop/1").json(&json!({ "name": "Noodle Bar" }));
    assert_eq!(proxy.get("/me").await.status, 401);
    assert_eq!(rename().header("x-user-id", "5550100").await.status, 401);

    let token = shop.log_in(&shop.code().await).await.json()["token"].as_str().unwrap().to_owned();
    let as_user = |call: Call| call.header("authorization", &format!("Bearer {token}"));
    assert_eq!(as_user(proxy.get("/me")).await.json()["id"], "5550100");

    proxy.get("/shop/1").await;
    assert_eq!(proxy.get("/shops").await.json()["1"]["name"], "Soup Kitchen");
    let cached = as_user(proxy.get("/shop/1")).await;
    assert_eq!((cached.detail(), &cached.json()["name"]), ("memory", &json!("Soup Kitchen")));

    assert_eq!(as_user(rename()).await.status, 204);

    let fresh = proxy.get("/shop/1").await;
    assert_eq!((fresh.ttl(), &fresh.json()["name"]), ("None", &json!("Noodle Bar")));
    assert_eq!(proxy.get("/shops").await.json()["1"]["name"], "Noodle Bar");
}

#[tokio::test]
async fn a_code_works_once_and_not_after_five_wrong_guesses() {
    let shop = Shop::open().await;
    let code = shop.code().await;
    assert_eq!([shop.log_in(&code).await.status, shop.log_in(&code).await.status], [200, 401]);

    let shop = Shop::open().await;
    let code = shop.code().await;
    for _ in 0..5 {
        assert_eq!(shop.log_in("guess").await.status, 401);
    }
    assert_eq!(shop.post("/login/code", "").await.status, 429);
    assert_eq!(shop.log_in(&code).await.status, 401);
}
