/*
 * What the shared rules ask of an engine. The file that includes rules.h defines `struct hit`, the
 * state of one probe hit, each of these, and those of discard.h. A hook that returns a pointer
 * returns NULL when the engine is out of room.
 */
#pragma once

#include "core/bucket.h"
#include "core/discard.h"
#include "core/polls.h"
#include "core/result_addresses.h"
#include "core/span_names.h"

SHARED const struct hit_settings *hit_settings(struct hit *hit);

/* A reading of the engine's clock, and a difference of two readings in nanoseconds. */
SHARED uint64_t hit_now(struct hit *hit);
SHARED uint64_t hit_to_ns(struct hit *hit, uint64_t elapsed);

/* A number that no other live process shares. */
SHARED uint32_t hit_process(struct hit *hit);
/* The same for a thread. It may be 0 unless the run is recorded, or tracks calls. */
SHARED uint32_t hit_thread(struct hit *hit);
SHARED uint32_t hit_pid(struct hit *hit);
SHARED uint32_t hit_tid(struct hit *hit);
/* Writes COMM_BYTES bytes, zero-padded. */
SHARED void hit_comm(struct hit *hit, char *to);

SHARED uint64_t hit_register(struct hit *hit, uint32_t number);
/* The same for a step, which may name more, and means the stack pointer where it was asked for. */
SHARED uint64_t hit_value_register(struct hit *hit, uint32_t number);
/* Gives a zeroed label the name of a descriptor's file. */
SHARED enum value_reading hit_name_file(struct hit *hit, int descriptor, uint64_t path,
					struct label *label);
/* `is_declared` memory is known to be mapped. */
SHARED bool hit_read(struct hit *hit, void *to, uint32_t size, uint64_t address, bool is_declared);
/* Copies up to MAX_LABEL_BYTES + 1 bytes before a NUL, and returns how many, or -1. */
SHARED long hit_read_string(struct hit *hit, char *to, uint64_t address, bool is_declared);

/*
 * take_step, read_value, conditions_hold, labelled_series and read_key_value of values.h. An engine
 * gives them room to work in, and BPF has each verified only once.
 */
SHARED enum value_reading hit_take_step(struct hit *hit, const struct site_values *values,
					struct value_stack *stack);
SHARED enum value_reading hit_read_value(struct hit *hit, const struct site_spec *site,
					 uint32_t use, struct label *label);
SHARED bool hit_passes(struct hit *hit, const struct site_spec *site, uint32_t span,
		       bool is_at_end);
SHARED uint32_t hit_series(struct hit *hit, const struct site_spec *site, uint32_t span);
SHARED bool hit_read_key(struct hit *hit, const struct site_spec *site, uint64_t *key);

SHARED struct span_stack *hit_span_stack(struct hit *hit, uint32_t span, bool create);
/* For a depth from 1 up. */
SHARED struct frame *hit_deep_frame(struct hit *hit, uint32_t span, uint64_t depth, bool create);
/* False if the engine knows that no other call of the span is open. */
SHARED bool hit_may_be_nested(struct hit *hit);
/* Calls unwind_scope, out of line, until that is done. */
SHARED void hit_unwind_scopes(struct hit *hit, uint32_t span, uint32_t position, bool is_end);
SHARED struct poll_stack *hit_polls(struct hit *hit, bool create);
SHARED struct result_addresses *hit_result_addresses(struct hit *hit, bool create);
SHARED const struct span_names *hit_names(struct hit *hit);
SHARED struct key_bucket *hit_key_bucket(struct hit *hit, uint32_t index);
/* As key_claim_free, for a home bucket. */
SHARED uint32_t hit_claim_at_home(struct hit *hit, struct key_bucket *bucket);
/* Tells the engine that this process has keyed starts to abandon when it ends. */
SHARED void hit_uses_keys(struct hit *hit);
SHARED struct label_table *hit_labels(struct hit *hit);
SHARED struct octave *hit_octave(struct hit *hit, uint32_t series, uint32_t octave);
SHARED struct octave *hit_poll_octave(struct hit *hit, uint32_t series, uint32_t octave);
/* For a duration to which those gave no octave: counts it elsewhere, or as dropped. */
SHARED void hit_without_octave(struct hit *hit, uint32_t series, bool is_poll,
			       uint64_t duration_ns);

/* Adds to a field of an octave, safely against whatever else may write that octave. */
SHARED void hit_add(uint64_t *field, uint64_t amount);

/* Adds an event of a timed call, or an instant one, to the recording. */
SHARED void hit_record(struct hit *hit, enum site_role role, const struct frame *frame,
		       uint64_t now);

/* With `tracks_calls`: the start and the end of a timed call. */
SHARED void hit_track_start(struct hit *hit, const struct site_spec *site,
			    const struct frame *frame);
SHARED void hit_track_end(struct hit *hit, uint32_t span, const struct frame *frame,
			  uint32_t series, uint64_t elapsed, enum ending ending);
/* The same for a poll of a timed future. */
SHARED void hit_track_poll(struct hit *hit, struct open_poll *poll);
SHARED void hit_track_polled(struct hit *hit, const struct open_poll *poll, uint64_t elapsed);
