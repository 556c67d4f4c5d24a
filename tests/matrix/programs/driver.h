/*
 * What the C and C++ programs share. driver.rs is the same for Rust.
 *
 * Usage: PROGRAM ROUNDS SPINS FAILS
 * It prints "ready", waits for a byte or the end of its input, does the rounds, prints their
 * checksum and exits with 7. Each round makes the same calls and allocations in every run.
 */
#ifndef MATRIX_DRIVER_H
#define MATRIX_DRIVER_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The program's part. If it `fails`, it also raises an error deep in its library, and catches it.
 */
unsigned long workload(bool fails);

/* Called back from deep in the library, where stacks are compared. It counts to SPINS. */
void checkpoint(void);

#ifdef __cplusplus
}
#endif

#endif
