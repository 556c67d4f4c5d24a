/*
 * A call of an `async fn` only makes a future. Its work is in a function of its own, the body,
 * which is named like a closure and is called once for each poll.
 */
#pragma once

#include "code/references.h"
#include "code/statics.h"

/* A quick look. */
bool may_have_async_bodies(const struct elf_file *file);
/* Whether the function is the body of an `async fn` or block. */
bool is_async_body(struct references *references, const struct symbol *symbol);
/* Whether it may do no more than make a future: it calls nothing that is written in Rust. */
bool may_only_make_future(struct references *references, const struct symbol *symbol);

/*
 * A frame for a body of the program's own that was inlined into the function, as a new string, or
 * NULL. It needs no debug information: a body names its line for a panic. Only on x86-64.
 */
char *inlined_async_frame(struct references *references, const struct statics *statics,
			  const struct symbol *symbol);

/* Whether a body can return after the instruction at `start`, and pass none of the `stops`. */
bool can_suspend_after(struct references *references, uint64_t start, const struct int_map *stops);
