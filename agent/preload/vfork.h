/*
 * The child of vfork, of posix_spawn or of clone with CLONE_VM runs on its parent's thread-local
 * storage, so its hits would pass for those of the parent's thread. For as long as there may be
 * such a child, each hit of that thread takes the slow path, and asks the kernel who is running.
 *
 * If the parent waits for the child, the parent's state is put aside, and the child gets one of its
 * own. If the two run side by side, the child's hits are left out, as a gap.
 */
#pragma once

#include "agent/runtime/thread.h"

/* For a thread that is about to make a child, and may have that many hits before it does. */
void expect_waited_child(uint32_t hits_before);
void expect_concurrent_child(void);
/* Gives the calling thread its own state back, if a child has had it. */
void end_waited_child(void);
