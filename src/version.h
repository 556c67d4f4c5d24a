#pragma once

#define RUST_PERF_VERSION "0.1.0"
