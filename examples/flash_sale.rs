//! A shop in a flash sale: where each middleware sits, and which call each write makes.
//!
//! `cargo run --example flash_sale` warms the shop, sells out one product to a crowd of browsers,
//! prints what happened and checks it. From the outside in:
//!
//! ```text
//! CORS, compression        outside the shield, so one stored copy serves every site and encoding
//! ├─ /products, /products/{id}   shield, public: cookies and utm_* are ignored
//! └─ sign-in               outside the shield, since a hit skips all that is inside it
//!    ├─ /me                      shield, one partition for each customer
//!    └─ /products/{id}/buy       no cache; the handler tells the shield what it changed
//! ```

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Extension, Json, Router,
    body::{Body, to_bytes},
    extract::{Path, Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::map_request,
    response::IntoResponse,
    routing::{get, post},
};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::{interval, sleep};
use tower::{BoxError, ServiceExt};
use tower_http::{compression::CompressionLayer, cors::CorsLayer};
use tower_shield::{Http, KnownIds, Outcome, Shield, ShieldLayer, Tags};

const PRODUCTS: u32 = 20;
const ON_SALE: u32 = 7;
const STOCK: u32 = 500;
const QUERY_TIME: Duration = Duration::from_millis(20);
const TTL: Duration = Duration::from_secs(60);
const SITE: &str = "https://shop.example";
const HOST: &str = "api.shop.example";

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Product {
    id: u32,
    price: u32,
    stock: u32,
}

/// Who is signed in.
#[derive(Clone)]
struct Customer(String);

/// The shield, and what stands for a database.
struct Shop {
    shield: Shield<Http>,
    products: Mutex<HashMap<u32, Product>>,
    orders: Mutex<HashMap<String, u32>>,
    queries: AtomicU32,
}

impl Shop {
    /// What a query reads is 20 ms old by the time that it arrives.
    async fn query<T>(&self, read: impl FnOnce(&Self) -> T) -> T {
        self.queries.fetch_add(1, Relaxed);
        let rows = read(self);
        sleep(QUERY_TIME).await;
        rows
    }
}

fn app(shop: &Arc<Shop>) -> Router {
    let known = KnownIds::<u32>::new(1000);
    known.load(1..=PRODUCTS);
    let public = ShieldLayer::new(&shop.shield.public(&[], &[]), TTL)
        .gate(&known, |request| request.path_param("/products/{id}")?.parse().ok())
        .rate_limit(500, Duration::from_secs(1));
    let catalogue = Router::new()
        .route("/products", get(list))
        .route("/products/{id}", get(detail))
        .layer(public);

    let per_customer =
        shop.shield.partitioned(|request| Some(request.extensions().get::<Customer>()?.0.clone()));
    let signed_in = Router::new()
        .route("/me", get(me).layer(ShieldLayer::new(&per_customer, TTL)))
        .route("/products/{id}/buy", post(buy))
        .route_layer(map_request(sign_in));

    catalogue
        .merge(signed_in)
        .layer(CompressionLayer::new())
        .layer(CorsLayer::new().allow_origin(HeaderValue::from_static(SITE)))
        .with_state(Arc::clone(shop))
}

/// Takes the token for the customer's name. A real shop verifies it here.
async fn sign_in(mut request: Request) -> Result<Request, StatusCode> {
    let token = request.headers().get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
    let name = token.and_then(|it| it.strip_prefix("Bearer ")).ok_or(StatusCode::UNAUTHORIZED)?;
    let customer = Customer(name.to_owned());
    request.extensions_mut().insert(customer);
    Ok(request)
}

/// The price list leaves out the stock, so a purchase doesn't touch it.
async fn list(State(shop): State<Arc<Shop>>) -> impl IntoResponse {
    let prices = |shop: &Shop| shop.products.lock().values().map(|it| (it.id, it.price)).collect();
    let prices: HashMap<u32, u32> = shop.query(prices).await;
    (Extension(Tags::from_iter(["prices"])), Json(prices))
}

async fn detail(State(shop): State<Arc<Shop>>, Path(id): Path<u32>) -> impl IntoResponse {
    let product = shop.query(|shop| shop.products.lock().get(&id).copied()).await;
    (Extension(Tags::from_iter(["prices"])), product.map(Json).ok_or(StatusCode::NOT_FOUND))
}

async fn me(
    State(shop): State<Arc<Shop>>,
    Extension(Customer(name)): Extension<Customer>,
) -> impl IntoResponse {
    let bought = shop.query(|shop| shop.orders.lock().get(&name).copied().unwrap_or(0)).await;
    (Extension(Tags::from_iter([format!("customer:{name}")])), Json((name, bought)))
}

/// The database decides who gets the last one. The cache only ever shows the stock.
async fn buy(
    State(shop): State<Arc<Shop>>,
    Extension(Customer(name)): Extension<Customer>,
    Path(id): Path<u32>,
) -> StatusCode {
    match shop.products.lock().get_mut(&id) {
        None => return StatusCode::NOT_FOUND,
        Some(Product { stock: 0, .. }) => return StatusCode::CONFLICT,
        Some(product) => product.stock -= 1,
    }
    *shop.orders.lock().entry(name.clone()).or_default() += 1;

    // The stock changes faster than it loads. `invalidate` would start a load for each purchase;
    // with `expire`, readers share one at a time. But a customer must see their own order.
    let changes = shop.shield.batch().expire(format!("/products/{id}"));
    if let Err(error) = changes.invalidate_tag(&format!("customer:{name}")).apply().await {
        eprintln!("the cache may be behind: {error}");
    }
    StatusCode::CREATED
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let products = (1..=PRODUCTS).map(|id| (id, Product { id, price: 100, stock: STOCK }));
    let shop = Arc::new(Shop {
        shield: Shield::http(),
        products: Mutex::new(products.collect()),
        orders: Mutex::default(),
        queries: AtomicU32::new(0),
    });
    let (app, shield) = (app(&shop), &shop.shield);

    // Before the doors open: warm every product's page, and keep the front page loaded for good.
    let page = |id: &u32| browser(&format!("/products/{id}"));
    let warming = shield.warm(app.clone(), page).run(1..=PRODUCTS).await;
    let front_page = shield.pin(app.clone(), TTL / 2, || browser("/products"));
    front_page.latest().await?;
    println!("Warmed {} product pages, and pinned the list.", warming.warmed);
    assert_eq!(warming.failed, []);

    // The sale begins. One call drops every page that shows a price.
    shop.products.lock().entry(ON_SALE).and_modify(|product| product.price = 25);
    shield.invalidate_tag("prices").await?;

    let (queries_before, began) = (shop.queries.load(Relaxed), std::time::Instant::now());
    let customers = try_join_all((1..=10).map(|n| keep_buying(&app, format!("customer-{n}"))));
    let visitors = try_join_all((0..100).map(|_| keep_looking(&app)));
    let (bought, pages) = tokio::try_join!(customers, visitors)?;
    let (bought, pages): (u32, u32) = (bought.iter().sum(), pages.iter().sum());
    let (queries, took) = (shop.queries.load(Relaxed) - queries_before, began.elapsed());

    println!("Sold {bought} of {STOCK} in {took:.1?}, while browsers read {pages} pages.");
    println!("The database had {queries} queries. {:?}", shield.stats().requests);
    assert_eq!(bought, STOCK);
    assert_eq!(shield.stats().requests.count(Outcome::Refused), 0);
    // The product had one load at a time. The list had one in all, and each customer two.
    let in_turn = took.div_duration_f64(QUERY_TIME) as u32;
    assert!(queries <= in_turn + 1 + 10 * 2, "loads of one page overlapped");

    check_the_outer_layers(app).await?;
    println!("Everyone saw the sale price, and each customer saw their own orders.");
    Ok(())
}

/// Buys 100 times a second until the product is sold out, and returns how many it got.
async fn keep_buying(app: &Router, name: String) -> Result<u32, BoxError> {
    let signed = |request: axum::http::request::Builder| {
        request.header(header::AUTHORIZATION, format!("Bearer {name}")).body(Body::empty())
    };
    let account = async || fetch::<(String, u32)>(app, signed(Request::get("/me"))?).await;
    assert_eq!(account().await?, (name.clone(), 0));

    let (mut bought, mut pace) = (0, interval(Duration::from_millis(10)));
    let url = format!("/products/{ON_SALE}/buy");
    while app.clone().oneshot(signed(Request::post(&url))?).await?.status().is_success() {
        bought += 1;
        pace.tick().await;
    }
    assert_eq!(account().await?, (name.clone(), bought));
    Ok(bought)
}

/// Reloads the list and the product until it shows as sold out, and returns how many pages it read.
async fn keep_looking(app: &Router) -> Result<u32, BoxError> {
    let mut pages = 0;
    loop {
        sleep(Duration::from_millis(5)).await;
        let prices: HashMap<u32, u32> = fetch(app, browser("/products")).await?;
        let product: Product = fetch(app, browser(&format!("/products/{ON_SALE}"))).await?;
        assert_eq!((prices[&ON_SALE], product.price), (25, 25));
        pages += 2;
        if product.stock == 0 {
            return Ok(pages);
        }
    }
}

/// CORS, compression and sign-in all act on requests whose answers are in the cache.
async fn check_the_outer_layers(app: Router) -> Result<(), BoxError> {
    let mut request = browser("/products");
    request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
    let response = app.clone().oneshot(request).await?;
    assert_eq!(response.headers()[header::CACHE_STATUS], "shield; hit");
    assert_eq!(response.headers()[header::CONTENT_ENCODING], "gzip");
    assert_eq!(response.headers()[header::ACCESS_CONTROL_ALLOW_ORIGIN], SITE);
    assert_eq!(app.oneshot(browser("/me")).await?.status(), StatusCode::UNAUTHORIZED);
    Ok(())
}

/// A request as a browser sends it: no two have the same query or cookie. The host is part of the
/// key, so warming needs it too.
fn browser(path: &str) -> Request {
    let click = fastrand::u64(..);
    Request::get(format!("{path}?utm_source=mail&fbclid={click}"))
        .header(header::HOST, HOST)
        .header(header::COOKIE, format!("_ga={click}"))
        .header(header::ORIGIN, SITE)
        .body(Body::empty())
        .expect("the path is valid")
}

async fn fetch<T: DeserializeOwned>(app: &Router, request: Request) -> Result<T, BoxError> {
    let response = app.clone().oneshot(request).await?;
    if !response.status().is_success() {
        return Err(format!("the shop answered {}", response.status()).into());
    }
    Ok(serde_json::from_slice(&to_bytes(response.into_body(), usize::MAX).await?)?)
}
