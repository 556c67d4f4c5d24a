#pragma once

#define RUST_PERF_VERSION "0.2.0"
