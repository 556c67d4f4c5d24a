//! A tokio service on loopback, and its client.
//!
//! `echo` serves, and prints its port. `echo PORT KIND COUNT STOP_FILE` sends requests of a kind,
//! each hundred on a new connection, until the count or the file is there, and checks each answer.
//! The server also takes the other requests of `Echo` in tests/hosts/client.py.

use rust_perf_probe::span;
use std::hint::black_box;
use std::io::{Read, Result, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const COUNTED: u8 = b'c';
const COUNTER: u8 = b'n';
const TIMER: u8 = b't';
const BULK: u8 = b'b';
const QUIT: u8 = b'q';

static COUNTED_SO_FAR: AtomicU64 = AtomicU64::new(0);

fn answer(number: u64) -> u64 {
    number.wrapping_mul(6364136223846793005).rotate_left(17)
}

#[inline(never)]
fn answer_counted(number: u64) -> u64 {
    COUNTED_SO_FAR.fetch_add(1, Relaxed);
    black_box(answer(number))
}

async fn converse(mut stream: TcpStream) -> Result<()> {
    loop {
        let kind = stream.read_u8().await?;
        let timer = span!(
            echo,
            request,
            label = if kind == COUNTED { "counted" } else { "load" }
        );
        let number = stream.read_u64().await?;
        let reply = match kind {
            COUNTED => answer_counted(number),
            COUNTER => COUNTED_SO_FAR.load(Relaxed),
            TIMER => {
                tokio::time::sleep(Duration::from_millis(number)).await;
                number
            }
            BULK => {
                let bytes: Vec<u8> = (0..number).map(|at| at as u8).collect();
                stream.write_all(&bytes).await?;
                number
            }
            QUIT => std::process::exit(0),
            _ => answer(number),
        };
        tokio::task::yield_now().await;
        // Before the reply, so that a client which has all its answers has been counted.
        drop(timer);
        stream.write_u64(reply).await?;
    }
}

#[tokio::main(worker_threads = 4)]
async fn serve() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?.port());
    loop {
        tokio::spawn(converse(listener.accept().await?.0));
    }
}

fn ask(port: &str, kind: u8, count: u64, stop_file: &str) -> Result<()> {
    for first in (0..count).step_by(100) {
        let mut stream = std::net::TcpStream::connect(format!("127.0.0.1:{port}"))?;
        for number in first..count.min(first + 100) {
            let mut reply = [0; 8];
            stream.write_all(&[&[kind][..], &number.to_be_bytes()].concat())?;
            stream.read_exact(&mut reply)?;
            assert_eq!(u64::from_be_bytes(reply), answer(number));
        }
        if std::fs::exists(stop_file)? {
            break;
        }
    }
    println!("no request failed");
    Ok(())
}

fn main() -> Result<()> {
    match &std::env::args().collect::<Vec<_>>()[..] {
        [_, port, kind, count, stop_file] => {
            let count = count.parse().map_err(std::io::Error::other)?;
            ask(port, kind.as_bytes()[0], count, stop_file)
        }
        _ => serve(),
    }
}
