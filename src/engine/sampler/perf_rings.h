/* The rings through which the kernel hands over perf events' records: two for each processor. */
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

/* Stacks have their own, so that a flood of them loses no note of a switch or a file. */
enum ring_kind { RING_OF_NOTES, RING_OF_STACKS };

/* PERF_FORMAT_LOST, which came with Linux 6.0. */
enum { FORMAT_LOST = 1 << 4 };

struct perf_ring {
	int fd;
	int processor;
	enum ring_kind kind;
	struct perf_event_mmap_page *control;
	char *data;
	size_t size_bytes;
	/* While they are read. */
	uint64_t head;
	uint64_t next_ns;
};

struct perf_rings {
	VEC(struct perf_ring) list;
	size_t online_count;
	/* What to add to the kernel's times: it knows no time namespace. */
	int64_t clock_offset_ns;
	/* Whether we may have samples that are taken in the kernel. */
	bool sees_kernel;
	bool counts_losses;
	/* For a record that goes round the end of its ring. */
	uint64_t joined[(UINT16_MAX + 1) / sizeof(uint64_t)];
};

/* What each record has: a sample first, and any other last. */
struct record_identity {
	uint32_t pid;
	uint32_t tid;
	uint64_t time_ns;
	uint64_t event_id;
};

/* An event whose records a ring can take, and that so far makes none. */
struct perf_event_attr perf_rings_plain_event(void);
int open_perf_event(const struct perf_event_attr *event, pid_t tid, int processor);
/* Fails with the setting to change. */
int fail_to_sample(int cause, struct error *err);

/* As large as the limit on locked memory allows. */
int perf_rings_open(struct perf_rings *rings, struct error *err);
/* Whether more have come online since. */
bool perf_rings_lack_processors(const struct perf_rings *rings);
void perf_rings_free(struct perf_rings *rings);

/* `body` is what follows the header, and in a sample the identity. */
struct perf_record {
	struct perf_event_header header;
	struct record_identity identity;
	enum ring_kind ring;
	const char *body;
	size_t body_bytes;
};

/* Hands over the records up to a time that has passed, in the order of time. */
void perf_rings_read(struct perf_rings *rings, uint64_t until_ns,
		     void (*visit)(void *context, const struct perf_record *record), void *context);
