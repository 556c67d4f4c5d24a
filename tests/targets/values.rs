//! Functions with arguments and results of the types that Rust programs pass around.
use std::borrow::Cow;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub enum Method {
    Get,
    Post,
}

pub enum Command {
    Quit,
    Set { key: String, size: u32 },
    Get(u16),
}

pub struct User {
    pub name: String,
    pub age: Option<u8>,
}

pub struct Request {
    pub method: Method,
    pub path: String,
    pub body: Vec<i16>,
    pub user: Option<Arc<User>>,
    pub command: Box<Command>,
    pub file: PathBuf,
    pub shared: Rc<str>,
    pub host: Cow<'static, str>,
    pub pair: (char, i128),
}

impl Request {
    #[inline(never)]
    pub fn handle(&self, is_retry: bool) -> Option<&str> {
        black_box(is_retry);
        black_box(self).user.as_ref().map(|user| user.name.as_str())
    }
}

#[inline(never)]
pub fn borrowed(text: &str, numbers: &[i16], path: &Path, ratio: f32) -> f64 {
    black_box((text, numbers, path));
    f64::from(ratio) * 2.0
}

#[inline(never)]
pub fn owned(text: String, limit: Option<u32>, method: Method) -> String {
    black_box((limit, method));
    text + "?"
}

#[inline(never)]
pub fn parse(text: &str) -> Result<i32, std::num::ParseIntError> {
    black_box(text.parse())
}

#[inline(never)]
pub fn find(key: i64) -> Option<u64> {
    black_box(key).try_into().ok()
}

#[inline(never)]
pub fn checked(size: usize) -> Result<usize, &'static str> {
    black_box(size).checked_sub(1).ok_or("empty")
}

pub struct Price(pub f64);

#[inline(never)]
pub fn price(size: usize) -> Price {
    Price(black_box(size) as f64 / 2.0)
}

fn request(first: bool) -> Request {
    let user = User { name: "ann".into(), age: Some(30) };
    let set = Command::Set { key: "colour".into(), size: 9 };

    Request {
        method: if first { Method::Get } else { Method::Post },
        path: if first { "/cart" } else { "/größe" }.into(),
        body: if first { vec![1, -2, 3] } else { vec![] },
        user: first.then(|| Arc::new(user)),
        command: Box::new(if first { set } else { black_box([Command::Quit, Command::Get(1)]).into_iter().next().unwrap() }),
        file: "/etc/motd".into(),
        shared: "both".into(),
        host: if first { "here".into() } else { String::from("there").into() },
        pair: ('é', -(1 << 70)),
    }
}

fn main() {
    for i in black_box(0..3) {
        let request = black_box(request(i < 2));
        let ratio = borrowed(&request.path, &request.body, &request.file, black_box(0.25));
        let text = owned(request.path.clone(), (i < 2).then_some(black_box(7)), request.method);
        let number = parse(if i < 2 { "-12" } else { "x" });

        println!("{:?} {}", checked(request.body.len()), price(request.body.len()).0 + ratio);
        println!("{:?} {ratio} {text} {number:?} {:?}", request.handle(i == 1), find(1 - i / 2 * 2));
    }
}
