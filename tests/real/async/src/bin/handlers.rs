//! An axum service that knows nothing of us, and its one client.

use axum::extract::Path;
use axum::http::Uri;
use axum::routing::get;
use std::future::poll_fn;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::Poll;

static RESUMED: AtomicU32 = AtomicU32::new(0);

async fn pause() {
    let mut is_first = true;

    poll_fn(|context| {
        if std::mem::take(&mut is_first) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        RESUMED.fetch_add(1, Relaxed);
        Poll::Ready(())
    })
    .await
}

async fn health() -> &'static str {
    "fine"
}

async fn get_user(Path(id): Path<u32>) -> String {
    pause().await;
    format!("user {id}")
}

async fn checkout(uri: Uri) -> String {
    let path = uri.path().to_uppercase();

    pause().await;
    pause().await;
    path
}

fn main() -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_io()
        .build()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    let router = axum::Router::new()
        .route("/health", get(health))
        .route("/users/{id}", get(get_user))
        .route("/checkout", get(checkout));

    runtime.spawn(async { axum::serve(listener, router).await });
    for (path, times) in [("/health", 3), ("/users/7", 5), ("/checkout", 7)] {
        for _ in 0..times {
            let mut stream = std::net::TcpStream::connect(address)?;
            let mut reply = String::new();

            write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
            stream.read_to_string(&mut reply)?;
            println!("{}", reply.lines().last().unwrap_or_default());
        }
    }
    println!("resumed {} times", RESUMED.load(Relaxed));
    Ok(())
}
