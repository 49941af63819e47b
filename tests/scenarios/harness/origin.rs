//! The origin: it records every request, and answers by script or when the test says so.
//!
//! Paths here are as the proxy sent them, without the query. `"*"` stands for every path that has no
//! script or hold of its own. Unscripted, the origin answers `v1`, `v2` and so on, counting per path.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName};
use parking_lot::Mutex;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::reply::{Feed, Reply};
use super::{Certificate, free_port, patiently, until};

type Script = Arc<dyn Fn(Seen) -> BoxFuture<'static, Reply> + Send + Sync>;

/// A request as the origin got it.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) method: String,
    pub(crate) target: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
    /// 1 for the first request to this path, whatever its method or query.
    pub(crate) call: usize,
    /// 1 for the first connection that the origin accepted, and so on.
    pub(crate) connection: usize,
}

impl Seen {
    pub(crate) fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The unscripted answer: `v1` for the first call, and so on.
    pub(crate) fn version(&self) -> Reply {
        Reply::ok(format!("v{}", self.call))
    }
}

#[derive(Default)]
struct State {
    scripts: HashMap<String, Script>,
    holds: HashMap<String, mpsc::UnboundedSender<Pending>>,
    seen: HashMap<String, Vec<Seen>>,
    body_bytes: usize,
    busy: usize,
    peak: usize,
    open_connections: usize,
}

/// Dropping it closes the port and every connection.
pub(crate) struct Origin {
    pub(crate) port: u16,
    scheme: &'static str,
    state: Arc<Mutex<State>>,
    _listener: AbortOnDropHandle<()>,
}

impl Origin {
    pub(crate) async fn start() -> Self {
        Self::start_on(free_port()).await
    }

    pub(crate) async fn start_on(port: u16) -> Self {
        Self::listen(port, None).await
    }

    pub(crate) async fn start_tls(certificate: &Certificate) -> Self {
        Self::listen(free_port(), Some(certificate.acceptor(None))).await
    }

    /// Serves only clients with a certificate from the authority of `clients`.
    pub(crate) async fn start_mutual_tls(certificate: &Certificate, clients: &Certificate) -> Self {
        Self::listen(free_port(), Some(certificate.acceptor(Some(clients)))).await
    }

    async fn listen(port: u16, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let state = Arc::default();
        let task = tokio::spawn(accept(listener, tls, Arc::clone(&state)));
        Self { port, scheme, state, _listener: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn url(&self) -> String {
        format!("{}://127.0.0.1:{}", self.scheme, self.port)
    }

    /// From now on, always this answer.
    pub(crate) fn set(&self, path: &str, reply: impl Into<Reply>) {
        let reply = reply.into();
        self.on(path, move |_| reply.clone());
    }

    /// From now on, an answer made from the request.
    pub(crate) fn on(&self, path: &str, script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) {
        self.on_async(path, move |seen| std::future::ready(script(&seen)));
    }

    /// The same, for an answer that takes time.
    pub(crate) fn on_async<F>(&self, path: &str, script: impl Fn(Seen) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        self.state.lock().scripts.insert(path.to_owned(), Arc::new(move |seen| Box::pin(script(seen))));
    }

    /// Keeps requests unanswered for as long as the result lives. Then the script answers them.
    pub(crate) fn hold(&self, path: &str) -> Hold<'_> {
        let (sender, requests) = mpsc::unbounded_channel();
        self.state.lock().holds.insert(path.to_owned(), sender);
        Hold { origin: self, path: path.to_owned(), requests }
    }

    pub(crate) fn calls(&self, path: &str) -> usize {
        let state = self.state.lock();
        state.seen.iter().filter(|(key, _)| path == "*" || path == *key).map(|(_, seen)| seen.len()).sum()
    }

    pub(crate) async fn until_calls(&self, path: &str, count: usize) {
        until(&format!("the origin has {count} calls to {path}"), async || self.calls(path) >= count).await;
    }

    /// The latest request to `path`.
    pub(crate) fn last(&self, path: &str) -> Seen {
        let state = self.state.lock();
        let seen = state.seen.get(path).and_then(|seen| seen.last());
        seen.unwrap_or_else(|| panic!("no call to {path}, only to {:?}", state.seen.keys())).clone()
    }

    /// The most requests that were ever unanswered at once.
    pub(crate) fn peak(&self) -> usize {
        self.state.lock().peak
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.state.lock().open_connections
    }

    /// Bytes of request bodies read so far, also of requests that are still arriving.
    pub(crate) fn body_bytes(&self) -> usize {
        self.state.lock().body_bytes
    }
}

pub(crate) struct Hold<'a> {
    origin: &'a Origin,
    path: String,
    requests: mpsc::UnboundedReceiver<Pending>,
}

impl Hold<'_> {
    /// Waits for one request, to be answered on its own.
    pub(crate) async fn next(&mut self) -> Pending {
        patiently(&format!("an origin call to {}", self.path), self.requests.recv()).await.unwrap()
    }

    /// Gives this answer to the requests held, and to all later ones.
    pub(crate) fn reply(self, reply: impl Into<Reply>) {
        self.origin.set(&self.path, reply);
    }
}

/// One request that waits for its answer. Dropping it leaves the answer to the script.
pub(crate) struct Pending {
    answer: oneshot::Sender<(Reply, Option<mpsc::Receiver<bytes::Bytes>>)>,
}

impl Pending {
    pub(crate) fn reply(self, reply: impl Into<Reply>) {
        self.answer.send((reply.into(), None)).ok();
    }

    /// Sends the status and headers now, and the body as it is fed.
    pub(crate) fn stream(self, head: Reply) -> Feed {
        let (feed, chunks) = mpsc::channel(1);
        self.answer.send((head, Some(chunks))).ok();
        Feed(feed)
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<Mutex<State>>) {
    let mut connections = JoinSet::new();
    for number in 1.. {
        let (stream, _) = listener.accept().await.unwrap();
        let (tls, state) = (tls.clone(), Arc::clone(&state));
        connections.spawn(async move {
            stream.set_nodelay(true)?;
            match tls {
                Some(tls) => serve(tls.accept(stream).await?, number, &state).await,
                None => serve(stream, number, &state).await,
            }
        });
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    connection: usize,
    state: &Mutex<State>,
) -> io::Result<()> {
    state.lock().open_connections += 1;
    let ended = answer_requests(stream, connection, state).await;
    state.lock().open_connections -= 1;
    ended
}

async fn answer_requests(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    connection: usize,
    state: &Mutex<State>,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut seen = Seen { connection, ..read_request(&mut stream, state).await? };
        let answer = admit(&mut seen, &mut state.lock());
        let (reply, chunks) = match answer.await {
            Ok(answer) => answer,
            Err(_) => (scripted(&seen, state).await, None),
        };
        // Before the write, or the proxy's next request could be counted beside this one.
        state.lock().busy -= 1;
        let reusable = match chunks {
            Some(chunks) => reply.write_fed(chunks, &mut stream).await?,
            None => reply.write(&seen.method, &mut stream).await?,
        };
        if !reusable {
            return Ok(());
        }
    }
}

/// Records a request and offers it to the holds. The result fails if none answers it.
fn admit(
    seen: &mut Seen,
    state: &mut State,
) -> oneshot::Receiver<(Reply, Option<mpsc::Receiver<bytes::Bytes>>)> {
    let earlier = state.seen.entry(seen.path().to_owned()).or_default();
    seen.call = earlier.len() + 1;
    earlier.push(seen.clone());
    state.busy += 1;
    state.peak = state.peak.max(state.busy);
    state.holds.retain(|_, hold| !hold.is_closed());

    let (answer, answered) = oneshot::channel();
    if let Some(hold) = state.holds.get(seen.path()).or(state.holds.get("*")) {
        hold.send(Pending { answer }).ok();
    }
    answered
}

async fn scripted(seen: &Seen, state: &Mutex<State>) -> Reply {
    let script = {
        let scripts = &state.lock().scripts;
        scripts.get(seen.path()).or(scripts.get("*")).cloned()
    };
    match script {
        Some(script) => script(seen.clone()).await,
        None => seen.version(),
    }
}

async fn read_request(stream: &mut (impl AsyncBufRead + Unpin), state: &Mutex<State>) -> io::Result<Seen> {
    let line = read_line(stream).await?;
    let mut words = line.split(' ').map(str::to_owned);
    let (method, target) = (words.next().unwrap(), words.next().unwrap());
    let mut seen = Seen { method, target, headers: HeaderMap::new(), body: vec![], call: 0, connection: 0 };
    while let Some((name, value)) = read_line(stream).await?.split_once(':') {
        seen.headers.append(name.parse::<HeaderName>().unwrap(), value.trim().parse().unwrap());
    }

    let chunked = seen.header("transfer-encoding") == Some("chunked");
    loop {
        let length = if chunked {
            usize::from_str_radix(&read_line(stream).await?, 16).unwrap()
        } else {
            seen.header("content-length").map_or(0, |length| length.parse().unwrap())
        };
        let mut piece = vec![0; length];
        stream.read_exact(&mut piece).await?;
        seen.body.append(&mut piece);
        state.lock().body_bytes += length;
        if chunked {
            read_line(stream).await?;
        }
        if !chunked || length == 0 {
            return Ok(seen);
        }
    }
}

async fn read_line(stream: &mut (impl AsyncBufRead + Unpin)) -> io::Result<String> {
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    Ok(line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?.to_owned())
}
