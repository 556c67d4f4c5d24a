/*
 * If a file is overwritten in place (cp does that), the kernel would put our breakpoints at the old
 * offsets of the new code. A lease makes the writer wait until we have detached, but for 45 seconds
 * at most. So a keeper process shares our descriptors, and detaches for us while we are stopped.
 * It also cleans copies of code, which must not wait for us either.
 */
#pragma once

#include "engine/kernel/code_copies.h"
#include "engine/kernel/uprobe.h"

struct leases;

/* Starts the keeper. Blocks SIGIO, by which the kernel warns of a writer. */
struct leases *leases_new(struct code_copies *copies);
void leases_free(struct leases *leases);

/* Readable when a writer has come. leases_take_signals empties it, and says whether one has. */
int leases_fd(const struct leases *leases);
bool leases_take_signals(struct leases *leases);

/*
 * Sets errno on failure. Only the owner and CAP_LEASE get one. EAGAIN means that the file is open
 * for writing, or that its file system gives none, as NFS often does.
 */
bool lease_take(struct leases *leases, int file_fd);
/* For a file that gets none: a writer on this machine is then heard of at once, but does not wait.
 */
void lease_do_without(struct leases *leases, int file_fd);
bool lease_is_broken(int file_fd);
/* Lets the keeper close these links, should a writer come to the leased file. */
void lease_entrust_links(struct leases *leases, int file_fd, const link_list *links);
/* Takes a file or a link back from the keeper. It must come before closing it. */
void lease_reclaim(struct leases *leases, int fd);
void lease_give_up(int file_fd);
