/* The fields of one span and interval, as JSON has them and as the columns of CSV. */
#pragma once

#include <stdio.h>

#include "base/json.h"
#include "base/messages.h"
#include "stats/snapshot.h"

/* `type` may be NULL. So may `own_fields`, which holds each FIELD_OF_ONE_FORM, and is taken. */
json_t *interval_object_new(const char *type, const struct snapshot *snapshot,
			    const struct tally *tally, json_t *own_fields);

json_t *gap_object_new(const struct gap *gap);

/* Compact, and pure ASCII with no control bytes, so that it is safe on a terminal. */
char *json_text(const json_t *value);
/* Prints one line, and takes the reference. */
void json_print_line(FILE *out, json_t *value);
/* A JSON string from any bytes. */
json_t *json_from_bytes(const char *text);

/* Values past 2^63 are cut to what JSON readers take. */
json_t *json_count(uint64_t value);
/* These two give null for what is unknown. */
json_t *json_counter(const struct figures *figures, int counter);
json_t *json_statistic(const struct histogram *durations, enum statistic statistic);
