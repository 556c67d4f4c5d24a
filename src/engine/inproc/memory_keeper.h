/*
 * Gives back the pages of the shared memory, which a target would else pay for until it ends. If
 * rust_perf is killed, a keeper process does that, and exits.
 */
#pragma once

/* Ends the counting in this file, and empties all but its first page. Hits may be under way. */
void empty_agent_memory(int fd);

/* The keeper lives while it has a file. */
void memory_keeper_entrust(int fd);
/* It must come before closing the file. Does nothing for one that was not entrusted. */
void memory_keeper_forget(int fd);
