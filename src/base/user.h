/* The user who ran `sudo rust_perf`, and who should own what it starts and writes. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct invoking_user {
	/* False when not under sudo, or when the user asked to stay root. */
	bool is_other;
	uid_t uid;
	gid_t gid;
};

struct invoking_user invoking_user(bool stays_root);
/* NULL when not under sudo. The caller frees it. */
char *invoking_users_home(void);

/* For a child about to exec: gives up all privileges for good. Sets errno on failure. */
int become_user(const struct invoking_user *user);

/* Between these two calls, files are opened with the user's rights and made in their name. */
void begin_file_access_as(const struct invoking_user *user);
void end_file_access_as(const struct invoking_user *user);
