#include "base/user.h"

#include <grp.h>
#include <pwd.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/memory.h"

static bool read_id(const char *variable, unsigned *id)
{
	const char *text = getenv(variable);
	char *end;

	if (!text || !*text)
		return false;

	unsigned long value = strtoul(text, &end, 10);

	*id = (unsigned)value;
	return !*end && value < UINT32_MAX;
}

struct invoking_user invoking_user(bool stays_root)
{
	struct invoking_user user = {0};

	user.is_other = !stays_root && getuid() == 0 && read_id("SUDO_UID", &user.uid) &&
			read_id("SUDO_GID", &user.gid) && user.uid != 0;
	return user;
}

char *invoking_users_home(void)
{
	struct invoking_user user = invoking_user(false);
	struct passwd account;
	struct passwd *found = NULL;
	char texts[4096];

	if (user.is_other)
		getpwuid_r(user.uid, &account, texts, sizeof(texts), &found);
	return found ? copy_string(found->pw_dir) : NULL;
}

int become_user(const struct invoking_user *user)
{
	/* Capabilities that were granted for tracing are not the command's. */
	prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0);
	if (!user->is_other)
		return 0;

	const struct passwd *account = getpwuid(user->uid);

	if (account) {
		setenv("HOME", account->pw_dir, 1);
		setenv("USER", account->pw_name, 1);
		setenv("LOGNAME", account->pw_name, 1);
	}
	if ((account ? initgroups(account->pw_name, user->gid) : setgroups(0, NULL)) != 0)
		return -1;
	return setgid(user->gid) == 0 && setuid(user->uid) == 0 ? 0 : -1;
}

void begin_file_access_as(const struct invoking_user *user)
{
	if (!user->is_other)
		return;
	setfsgid(user->gid);
	setfsuid(user->uid);
}

void end_file_access_as(const struct invoking_user *user)
{
	if (!user->is_other)
		return;
	setfsuid(geteuid());
	setfsgid(getegid());
}
