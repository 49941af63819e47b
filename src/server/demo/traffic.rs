//! Made-up clients for the demo, so that its dashboard has something to show.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, header};
use http_body_util::BodyExt;
use rand::random_range;
use serde_json::json;
use tokio::time::sleep;
use tower::BoxError;

use super::api::{FOODS, SHOPS, bearer};
use crate::clock::Moment;
use crate::http::body::Body;
use crate::proxy::upstream::Connector;
use crate::tls::ClientTls;

const CLIENTS: usize = 40;
/// Each with their tenant.
const USERS: [(&str, &str); 5] =
    [("ann", "east"), ("bob", "east"), ("cy", "east"), ("di", "west"), ("ed", "west")];

/// They run until the process ends.
pub(super) fn start(proxy: SocketAddr) -> Result<(), BoxError> {
    let connector = Connector::new(format!("http://{proxy}").parse()?, &ClientTls::default());
    let connector = Arc::new(connector?);
    for _ in 0..CLIENTS {
        let connector = connector.clone();
        tokio::spawn(async move {
            while browse(&connector).await.is_err() {
                sleep(Duration::from_secs(1)).await;
            }
        });
    }
    Ok(())
}

async fn browse(connector: &Connector) -> Result<(), BoxError> {
    let mut sender = connector.connect().await?.requests;
    loop {
        let mut request = pick()?;
        request.headers_mut().insert(header::HOST, connector.url.authority.clone());
        sender.ready().await?;
        sender.send_request(request).await?.into_body().collect().await?;
        // The crowd comes and goes about twice a minute.
        let tide = (Moment::default().elapsed().as_secs_f64() / 5.0).sin();
        sleep(Duration::from_secs_f64(random_range(0.0..0.16 + 0.07 * tide))).await;
    }
}

/// Mostly reads of a few popular shops, and about one write a second.
fn pick() -> Result<Request<Body>, http::Error> {
    let id = (0..6).map(|_| random_range(1..=SHOPS)).min().unwrap_or(1);
    let (shop, food) = (format!("/shop/{id}"), FOODS[random_range(0..FOODS.len())]);
    let (user, tenant) = USERS[random_range(0..USERS.len())];
    let token = bearer(user, tenant);
    match random_range(0..2000) {
        0..8 => return Request::put(shop).body(Body::Whole(format!("{food} Stall {id}").into())),
        8..24 => {
            let review = json!({ "shop_id": id, "stars": random_range(1..=5) }).to_string();
            let request = Request::post("/reviews").header(header::CONTENT_TYPE, "application/json");
            return request.body(Body::Whole(review.into()));
        }
        24..60 => Request::get("/me"),
        60..120 => Request::get("/lucky"),
        120..220 => Request::get("/cart").header(header::AUTHORIZATION, token),
        220..320 => Request::get("/offers").header(header::AUTHORIZATION, token),
        320..336 => Request::get(format!("/shop/{}", SHOPS + id % 4 + 1)),
        336..436 => Request::get("/prices").header(header::AUTHORIZATION, token),
        436..640 => Request::get(format!("{shop}/rating")),
        640..900 => Request::get(format!("/stock/{}", random_range(1..=10))),
        900..1250 => Request::get(format!("/search?q={food}&utm_source={id}")),
        _ => Request::get(shop),
    }
    .body(Body::empty())
}
