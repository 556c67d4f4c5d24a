#!/usr/bin/env python3
"""Checks values against a program that is made up from a seed, and whose values are so known.

Usage: RUST_PERF=PATH random_values.py SEED FUNCTIONS COMPILER [FLAG...]

Prints each wrong label, and then how many were right, refused and wrong.
"""

import json
import os
import random
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field

RUST_SCALARS = [
    ("u8", "200", "200"), ("i16", "-3", "-3"), ("u32", "70000", "70000"), ("i32", "-9", "-9"),
    ("u64", "1 << 40", str(1 << 40)), ("i64", "-5", "-5"), ("usize", "0", "0"),
    ("bool", "false", "false"), ("bool", "true", "true"), ("char", "'x'", "x"),
    ("f32", "0.25", "0.25"), ("f64", "-1.5", "-1.5"), ("u128", "1 << 70", str(1 << 70)),
    ("&'static str", '"lent"', "lent"), ("&'static u32", "&11", "11"),
    ("Box<u16>", "Box::new(12)", "12"), ("String", '"owned".into()', "owned"),
    ("NonZeroU32", "NonZeroU32::new(4).unwrap()", "4"), ("[u16; 3]", "[1, 2, 3]", "[1, 2, 3]"),
    ("()", "()", None), ("Box<dyn Error>", '"bad".into()', None),
    ("io::Error", "io::ErrorKind::Other.into()", None),
]
C_SCALARS = [
    ("unsigned char", "200", "200"), ("short", "-3", "-3"), ("unsigned", "70000", "70000"),
    ("int", "-9", "-9"), ("long", "1L << 40", str(1 << 40)), ("_Bool", "1", "true"),
    ("float", "0.25", "0.25"), ("double", "-1.5", "-1.5"), ("const char *", '"text"', "text"),
]
NEVER = "std::convert::Infallible"


@dataclass
class Value:
    type: str
    source: str
    # By the way to each part, such as "" or ".a.0".
    labels: dict = field(default_factory=dict)


def within(prefix, value):
    return {prefix + way: label for way, label in value.labels.items()}


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.types = []
        self.functions = []
        self.calls = []
        self.wanted = defaultdict(dict)

    def scalar(self, table):
        name, source, label = self.random.choice(table)
        return Value(name, source, {} if label is None else {"": label})

    def parts(self, depth, most=3):
        return [self.value(depth - 1) for _ in range(self.random.randint(1, most))]

    def add_function(self):
        name = f"call{len(self.functions)}"
        result = self.value(self.random.choice([1, 1, 2]))
        depths = self.random.choice([[0], [0, 0, 1]])
        parameters = {f"p{i}": self.value(self.random.choice(depths))
                      for i in range(self.random.choice([0, 0, 0, 0, 2, 5, 9, 12]))}
        for key, value in (parameters | {"result": result}).items():
            for way, label in within(key, value).items():
                self.wanted[way][name] = label
        # An early return lets the compiler build the frame late.
        self.write_function(name, parameters, result, self.random.random() < 0.5)


class Rust(Program):
    file = "made.rs"

    def value(self, depth):
        kinds = [self.option, self.result, self.tuple, self.struct, self.enum]
        if depth == 0 or self.random.random() < 0.25:
            return self.scalar(RUST_SCALARS)
        return self.random.choice(kinds)(depth)

    def option(self, depth):
        inner = self.value(depth - 1)
        if self.random.random() < 0.3:
            return Value(f"Option<{inner.type}>", "None", {"": "None"})
        return Value(f"Option<{inner.type}>", f"Some({inner.source})", within(".Some.0", inner))

    def result(self, depth):
        sides = {"Ok": self.value(depth - 1), "Err": self.value(depth - 1)}
        name, inner = self.random.choice(list(sides.items()))
        return Value(f"Result<{sides['Ok'].type}, {sides['Err'].type}>", f"{name}({inner.source})",
                     {"": name} | within(f".{name}.0", inner))

    def tuple(self, depth):
        parts = self.parts(depth)
        value = Value(f"({''.join(f'{part.type},' for part in parts)})",
                      f"({''.join(f'{part.source},' for part in parts)})")
        for i, part in enumerate(parts):
            value.labels |= within(f".{i}", part)
        return value

    def struct(self, depth):
        parts = dict(zip("abc", self.parts(depth)))
        name = f"T{len(self.types)}"
        fields = ", ".join(f"{key}: {part.source}" for key, part in parts.items())
        value = Value(name, f"{name} {{ {fields} }}")
        self.types.append(f"{self.random.choice(['', '', '#[repr(C)]'])} pub struct {name} "
                          f"{{ {', '.join(f'{k}: {v.type}' for k, v in parts.items())} }}")
        for key, part in parts.items():
            value.labels |= within(f".{key}", part)
        return value

    def enum(self, depth):
        variants = {key: self.parts(depth, 2) if self.random.random() < 0.6 else []
                    for key in "ABC"[:self.random.randint(2, 3)]}
        chosen, parts = self.random.choice(list(variants.items()))
        texts = [f"{key}({', '.join(part.type for part in all)})" for key, all in variants.items()]
        name, layout = f"T{len(self.types)}", ""
        if self.random.random() < 0.3:
            never = f"Never({self.random.choice(['', 'u32,', 'u64,'])}{NEVER})"
            texts.insert(self.random.randint(0, len(texts)), never)
        if self.random.random() < 0.2:
            layout = "#[repr(i32)]"
            texts = [f"{text} = {tag}" for text, tag in zip(texts, [-1, 200, -300, 5])]
        self.types.append(f"{layout} pub enum {name} {{ {', '.join(texts)} }}")
        value = Value(name, f"{name}::{chosen}({', '.join(part.source for part in parts)})",
                      {"": chosen})
        for i, part in enumerate(parts):
            value.labels |= within(f".{chosen}.{i}", part)
        return value

    def write_function(self, name, parameters, result, may_return_early):
        made = f"black_box::<{result.type}>({result.source})"
        early = f"if STOPS.load(Relaxed) {{ return {result.source}; }}" if may_return_early else ""
        uses = "".join(f"used({self.random.choice(['', '&'])}{key}); " for key in parameters)
        self.functions.append(
            f"#[inline(never)] pub fn {name}"
            f"({', '.join(f'{key}: {value.type}' for key, value in parameters.items())})"
            f" -> {result.type} {{ {early} black_box({name[4:]}); {uses}{made} }}")
        arguments = ", ".join(f"black_box({value.source})" for value in parameters.values())
        self.calls.append(f"black_box({name}({arguments}));")

    def text(self):
        return "\n".join([
            "#![allow(warnings)]",
            "use std::{error::Error, hint::black_box, io, num::NonZeroU32};",
            "use std::sync::atomic::{AtomicBool, Ordering::Relaxed};",
            "static STOPS: AtomicBool = AtomicBool::new(false);",
            "#[inline(never)] fn used<T>(value: T) { black_box(value); }",
            *self.types, *self.functions,
            "fn main() { STOPS.store(black_box(false), Relaxed);", *self.calls, "}"])


class C(Program):
    file = "made.c"

    def value(self, depth):
        if depth == 0 or self.random.random() < 0.25:
            return self.scalar(C_SCALARS)
        parts = dict(zip("abc", self.parts(depth)))
        name = f"struct t{len(self.types)}"
        self.types.append(f"{name} {{ {' '.join(f'{v.type} {k};' for k, v in parts.items())} }};")
        value = Value(name, f"({name}){{{', '.join(part.source for part in parts.values())}}}")
        for key, part in parts.items():
            value.labels |= within(f".{key}", part)
        return value

    def write_function(self, name, parameters, result, may_return_early):
        early = f"if (stops) return {result.source};" if may_return_early else ""
        used = [key for key in parameters if self.random.random() < 0.7]
        together = f"used(0{''.join(f', {key}' for key in used)});"
        apart = "".join(f"used(0, {self.random.choice(['', '&'])}{key}); " for key in used)
        self.functions.append(
            f"__attribute__((noinline)) {result.type} {name}"
            f"({', '.join(f'{value.type} {key}' for key, value in parameters.items()) or 'void'})"
            f" {{ {early} {self.random.choice([together, apart])} return {result.source}; }}")
        arguments = ", ".join(value.source for value in parameters.values())
        self.calls.append(f"(*(__typeof__({name}) *volatile[]){{{name}}})({arguments});")

    def text(self):
        return "\n".join([
            "volatile int stops;", "void nothing(int first, ...) {}",
            "void (*volatile used)(int, ...) = nothing;",
            *self.types, *self.functions, "int main(void) {", *self.calls, "}"])


def labels_by(way, functions):
    """By function. One whose value was refused has none."""
    run = subprocess.run(
        [os.environ["RUST_PERF"], "-f", ",".join(functions), "--by", way, "--format", "json",
         "--", "./made"], capture_output=True, text=True)
    if run.returncode != 0 and "cannot use --by" not in run.stderr:
        sys.exit(run.stderr)
    rows = [row for row in map(json.loads, run.stdout.splitlines()) if row["type"] == "total"]
    return {row["span"].split(":")[-1]: row["label"] for row in rows
            if row["count"] and row.get("label") not in (None, "(unreadable)")}


def main(seed, count, *compiler):
    program = (Rust if "rustc" in compiler[0] else C)(seed)
    for _ in range(int(count)):
        program.add_function()
    with open(program.file, "w") as file:
        file.write(program.text())
    subprocess.run([*compiler, "-g", "-o", "made", program.file], check=True)
    tally = Counter()
    for way, wanted in program.wanted.items():
        found = labels_by(way, wanted)
        for function, label in wanted.items():
            verdict = ("refused" if function not in found
                       else "right" if found[function] == label else "wrong")
            tally[verdict] += 1
            if verdict == "wrong":
                print(f"{function} {way}: {found.get(function)}, not {label}")
    print(tally["right"], "right,", tally["refused"], "refused,", tally["wrong"], "wrong")


main(*sys.argv[1:])
