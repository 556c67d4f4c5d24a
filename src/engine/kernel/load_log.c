#include "engine/kernel/load_log.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/text.h"

/* libbpf's callback takes no context. */
static struct {
	bool is_shown;
	/* The first warning about one program or map. Later ones only pass the failure on. */
	char complaint[256];
	char verdict[256];
} heard;

/* The verifier's reason is the last line before its statistics. */
static void keep_verdict(char *log)
{
	char *rest;

	for (char *line = strtok_r(log, "\n", &rest);
	     line && !text_after(line, "processed ") && !text_after(line, "-- END");
	     line = strtok_r(NULL, "\n", &rest))
		snprintf(heard.verdict, sizeof(heard.verdict), "%s", line);
}

__attribute__((format(printf, 2, 0))) static int listen_to_libbpf(enum libbpf_print_level level,
								  const char *format, va_list args)
{
	char *text CLEANUP(free) = NULL;

	if (level != LIBBPF_WARN || vasprintf(&text, format, args) < 0)
		return 0;
	if (heard.is_shown)
		fputs(text, stderr);

	char *log = strstr(text, "BEGIN PROG LOAD LOG");
	const char *line = text + (text_after(text, "libbpf: ") ? strlen("libbpf: ") : 0);

	if (log)
		keep_verdict(strchrnul(log, '\n'));
	else if (!*heard.complaint && (text_after(line, "prog '") || text_after(line, "map '")))
		snprintf(heard.complaint, sizeof(heard.complaint), "%.*s", (int)strcspn(line, "\n"),
			 line);
	return 0;
}

void load_log_begin(bool is_shown)
{
	memset(&heard, 0, sizeof(heard));
	heard.is_shown = is_shown;
	libbpf_set_print(listen_to_libbpf);
}

static const char *advice_for(int cause)
{
	struct utsname system;

	uname(&system);
	if (cause == ENOMEM || cause == EMFILE)
		return "raise the limit on memory or open files";
	if (cause == ENOSYS)
		return "allow the bpf system call: a seccomp filter denies it, or the kernel has none";
	if (strverscmp(system.release, "6.1") < 0)
		return "this kernel is older than Linux 6.1, which the kernel engine needs";
	if (*heard.verdict)
		return "report it with the log of --verbose; a build with another clang (make CLANG=...) may pass";
	return "--verbose shows all that libbpf said";
}

int load_log_fail(int cause, struct error *err)
{
	if (cause == EPERM)
		return fail_with(
			err,
			"run it as the host's root; a user namespace, seccomp or lockdown can forbid BPF",
			"cannot load the BPF programs: permission denied");
	return fail_with(err, advice_for(cause), "cannot load the BPF programs: %s%s%s",
			 *heard.complaint ? heard.complaint : strerror(cause),
			 *heard.verdict ? "; the verifier says: " : "", heard.verdict);
}
