//! Async functions with parameters that are borrowed, owned and copied, and no runtime.
use std::future::{poll_fn, Future};
use std::hint::black_box;
use std::pin::{pin, Pin};
use std::task::{Context, Poll, Waker};

pub struct Request {
    pub path: String,
    pub size: usize,
}

pub struct Id(usize);

fn pause() -> impl Future<Output = ()> {
    let mut has_paused = false;

    poll_fn(move |_| match black_box(std::mem::replace(&mut has_paused, true)) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
}

async fn borrowed(request: &Request, Id(id): Id) -> usize {
    pause().await;
    request.size + id
}

async fn owned(request: Request, mut tries: usize) -> usize {
    tries += black_box(request).path.len();

    // It takes the memory that the path has had.
    let other = black_box(String::from("/no"));

    pause().await;
    tries + other.len()
}

#[inline(never)]
fn finish(future: Pin<&mut dyn Future<Output = usize>>) {
    let mut future = black_box(future);

    loop {
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return println!("{result}");
        }
    }
}

fn main() {
    for i in black_box(0..3) {
        let request = Request { path: ["/a", "/b"][i % 2].into(), size: 7 };

        finish(pin!(borrowed(&request, Id(i / 2))));
        finish(pin!(owned(request, i / 2)));
    }
}
