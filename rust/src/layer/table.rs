//! A map from numbers that only grows, and so is read without a lock.

use super::probes::mix;
use std::boxed::Box;
use std::sync::OnceLock;

type Link<T> = OnceLock<Box<Node<T>>>;

struct Node<T> {
    key: u64,
    value: T,
    children: [Link<T>; 4],
}

/// A trie: the top byte of a key's hash picks a root, and each further two bits a child.
pub struct Table<T>(Box<[Link<T>; 256]>);

impl<T: Default> Table<T> {
    pub fn new() -> Self {
        Table(Box::new(core::array::from_fn(|_| Link::new())))
    }

    /// The key's value, or else the empty link where it belongs.
    #[inline]
    fn search(&self, key: u64) -> Result<&T, &Link<T>> {
        let mut hash = mix(0, key).rotate_left(8);
        let mut link = &self.0[hash as usize % 256];
        while let Some(node) = link.get() {
            if node.key == key {
                return Ok(&node.value);
            }
            hash = hash.rotate_left(2);
            link = &node.children[hash as usize % 4];
        }
        Err(link)
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<&T> {
        self.search(key).ok()
    }

    pub fn get_or_add(&self, key: u64) -> &T {
        loop {
            match self.search(key) {
                Ok(value) => return value,
                // Another thread may fill the link first, with any key.
                Err(link) => drop(link.set(Box::new(Node {
                    key,
                    value: T::default(),
                    children: Default::default(),
                }))),
            }
        }
    }
}
