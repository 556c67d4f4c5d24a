/* What the readers of valgrind's files share. */
#pragma once

#include "base/lines.h"
#include "profile/profile.h"

struct profile_reader {
	struct profile *profile;
	const char *path;
	struct lines lines;
	struct error *err;
};

int read_callgrind(struct profile_reader *reader);
int read_massif(struct profile_reader *reader);
int read_dhat(struct profile_reader *reader);

/* `names` has blanks between them. Fails if the profile has other events already. */
int reader_set_events(struct profile_reader *reader, const char *names);
int reader_fail_cut_off(const struct profile_reader *reader);

/* The number of any bytes as a text. */
uint32_t profile_add_text(struct profile *profile, const char *text);
/* The same for a function's name as valgrind prints it, which may be mangled in whole or in part.
 */
uint32_t profile_add_name(struct profile *profile, const char *name);
/* Finds or adds a function. `identity` is a text that tells functions of one name apart. */
uint32_t profile_add_function(struct profile *profile, struct profiled_function function,
			      uint32_t identity);
/* Parts with one pid are one process. */
void profile_add_process(struct profile *profile, uint32_t pid, const char *command,
			 const uint64_t *totals);
