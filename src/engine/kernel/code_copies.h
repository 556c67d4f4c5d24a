/*
 * A loader of huge pages copies a program's code, and puts the copy in the file's place. The kernel
 * takes a breakpoint in that copy for the program's own, and kills it with SIGTRAP. So
 * bpf/copies.bpf.h holds the thread that has made a copy, and this takes the breakpoints out.
 */
#pragma once

#include "engine/kernel/programs.h"

struct code_copies;

/*
 * Copies are made as a program starts. An older kernel shows them only at a small cost to every
 * system call, so there they are watched for only with `expects_starts`.
 */
struct code_copies *code_copies_new(struct programs *programs, bool expects_starts);
void code_copies_free(struct code_copies *copies);

/* Call the first before the file gets uprobes, and the second before it is closed. */
void code_copies_watch(struct code_copies *copies, const struct binary *binary);
void code_copies_unwatch(struct code_copies *copies, const struct binary *binary);

/* Cleans the copies that come within that time. It allocates nothing, so a raw clone may call it.
 */
void code_copies_serve(struct code_copies *copies, int timeout_ms);
