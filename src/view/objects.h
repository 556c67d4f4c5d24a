/* The fields of one span and interval, as JSON has them and as the columns of CSV. */
#pragma once

#include <stdio.h>

#include "base/json.h"
#include "base/messages.h"
#include "stats/snapshot.h"

/* The object's keys keep their order. */
json_t *interval_object_new(const char *type, const struct snapshot *snapshot,
			    const struct tally *tally);

json_t *gap_object_new(const struct gap *gap);

/* Compact, and pure ASCII with no control bytes, so that it is safe on a terminal. */
char *json_text(const json_t *value);
/* Prints one line, and takes the reference. */
void json_print_line(FILE *out, json_t *value);
/* A JSON string from any bytes. */
json_t *json_from_bytes(const char *text);

/* Values past 2^63 are cut to what JSON readers take. */
json_t *json_count(uint64_t value);

/* Its field. NULL past the last counter that has one. */
const char *counter_name(enum counter counter);
/* They become its last fields. */
void set_allocations(json_t *object, struct allocations allocations);
void set_polls(json_t *object, struct poll_figures polls);
/* Both of those. */
void set_late_fields(json_t *object, const struct tally *tally);
