//! A service on loopback that gives the topic of each text, and charges for each.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use tokio::net::TcpListener;

/// Texts that it answers with an error, and never.
pub const REFUSED: &str = "refuse me";
pub const STALLED: &str = "stall on me";

const TIME_PER_TEXT: Duration = Duration::from_micros(200);
const TOPICS: [&str; 4] = ["billing", "bug", "sales", "abuse"];

pub struct Server {
    pub url: String,
    calls: Arc<AtomicUsize>,
}

impl Server {
    /// It stops with the runtime.
    pub async fn start() -> std::io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (url, calls) = (format!("http://{}", listener.local_addr()?), Arc::default());
        let routes = Router::new().route("/", post(topics)).with_state(Arc::clone(&calls));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { url, calls })
    }

    /// The texts that it has charged for since the last look.
    pub fn take_calls(&self) -> usize {
        self.calls.swap(0, Relaxed)
    }
}

/// A line for each line of `texts`.
async fn topics(
    State(calls): State<Arc<AtomicUsize>>,
    texts: String,
) -> Result<String, StatusCode> {
    let count = texts.lines().count();
    calls.fetch_add(count, Relaxed);
    tokio::time::sleep(TIME_PER_TEXT * count as u32).await;
    let mut answers = Vec::new();
    for text in texts.lines() {
        answers.push(match text {
            REFUSED => return Err(StatusCode::INTERNAL_SERVER_ERROR),
            STALLED => std::future::pending().await,
            _ => TOPICS[text.bytes().map(usize::from).sum::<usize>() % TOPICS.len()],
        });
    }
    Ok(answers.join("\n"))
}
