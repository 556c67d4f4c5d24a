/* What a recording lacks, and the limit that is to blame. */
#pragma once

#include "base/messages.h"
#include "stats/snapshot.h"
#include "trace/recorder.h"

/* Warns of each kind, and returns how many spans started and are not shown. The recorder's threads
 * must have been ended. */
uint64_t warn_of_losses(const struct recorder *recorder, const struct snapshot *total,
			struct messages *messages);
