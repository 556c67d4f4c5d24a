#include "process/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/stop.h"
#include "base/text.h"
#include "process/proc.h"

enum { TERMINATE_WAIT_MS = 2000, CANNOT_EXEC = 127 };

static int fail_to_run(const char *command, int cause, struct error *err)
{
	if (cause == ENOENT && strchr(command, '/') && access(command, F_OK) == 0)
		return fail_with(
			err,
			"run it where its dynamic linker, or the program after its #!, is installed",
			"cannot run %s: its interpreter is missing", command);
	return fail_with(
		err,
		cause == EACCES
			? "make it executable (chmod +x); under sudo it runs as you, unless you add --as-root"
			: "check the name; a program in this directory needs ./ before it",
		"cannot run %s: %s", command, strerror(cause));
}

static int check_executable(const char *path)
{
	struct stat status;

	if (stat(path, &status) != 0)
		return errno;
	return S_ISREG(status.st_mode) && access(path, X_OK) == 0 ? 0 : EACCES;
}

char *find_executable(const char *command, struct error *err)
{
	string_list directories CLEANUP_IN_PLACE(string_list_free) = {0};
	const char *search_path = getenv("PATH");
	int cause = ENOENT;

	if (!strchr(command, '/'))
		string_list_split(&directories, search_path ? search_path : "/usr/bin:/bin", ':');
	else if ((cause = check_executable(command)) == 0)
		return copy_string(command);

	VEC_FOR (directory, directories) {
		char *path CLEANUP(free) =
			format_string("%s/%s", **directory ? *directory : ".", command);

		if (check_executable(path) == 0)
			return TAKE(path);
	}
	fail_to_run(command, cause, err);
	return NULL;
}

struct launch *launch_new(const struct launch_options *options, struct error *err)
{
	char *path = find_executable(options->argv[0], err);

	if (!path)
		return NULL;

	struct launch *launch = NEW(struct launch);

	*launch = (struct launch){.options = *options, .path = path, .pidfd = -1, .gate_fd = -1};
	return launch;
}

const char *launch_getenv(const struct launch *launch, const char *name)
{
	for (char **setting = launch->options.environment ?: environ; *setting; setting++) {
		const char *rest = text_after(*setting, name);

		if (rest && *rest == '=')
			return rest + 1;
	}
	return NULL;
}

/* For a child about to exec. Sets errno on failure. */
static int enter_surroundings(const struct launch *launch)
{
	if (launch->options.environment)
		environ = launch->options.environment;
	if (become_user(&launch->options.user) != 0)
		return -1;
	return launch->options.directory ? chdir(launch->options.directory) : 0;
}

/* Lines look like "\tlibc.so.6 => /lib/libc.so.6 (0x7f...)", or have no name and arrow. */
static void read_library_paths(FILE *listing, string_list *paths)
{
	char *line CLEANUP(free) = NULL;
	size_t capacity = 0;

	while (getline(&line, &capacity, listing) > 0) {
		char *address = strrchr(line, '(');
		char *arrow = strstr(line, " => ");

		if (!address)
			continue;
		*address = '\0';

		const char *path = text_trim(arrow && arrow < address ? arrow + 3 : line);

		if (arrow || strchr(path, '/'))
			*VEC_ADD(*paths) = copy_string(path);
	}
}

void launch_list_libraries(const struct launch *launch, const char *interpreter, string_list *paths)
{
	/* $ORIGIN is the directory of the file itself, not of a symlink to it. */
	char *program CLEANUP(free) = realpath(launch->path, NULL);
	int ends[2];

	if (!program || pipe2(ends, O_CLOEXEC) != 0)
		return;

	pid_t lister = fork();

	if (lister == 0) {
		dup2(ends[1], STDOUT_FILENO);
		dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
		if (enter_surroundings(launch) == 0)
			execl(interpreter, interpreter, "--list", program, NULL);
		_exit(CANNOT_EXEC);
	}
	close(ends[1]);

	FILE *listing CLEANUP(fclose) = checked(fdopen(ends[0], "r"));

	read_library_paths(listing, paths);
	if (lister > 0)
		waitpid(lister, NULL, 0);
}

__attribute__((noreturn)) static void run_when_released(const struct launch *launch, int gate_fd)
{
	char go;

	restore_signals();
	if (launch->options.sends_output_to_stderr)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	for (int fd = 0; launch->options.is_off_the_terminal && fd <= STDERR_FILENO; fd++)
		dup2(open("/dev/null", O_RDWR | O_CLOEXEC), fd);
	if (launch->options.output_fd > STDERR_FILENO)
		dup2(launch->options.output_fd, STDOUT_FILENO);
	if (read(gate_fd, &go, 1) != 1)
		_exit(CANNOT_EXEC);
	if (enter_surroundings(launch) == 0) {
		VEC_FOR (setting, launch->environment)
			putenv(*setting);
		execvp(launch->wrapped.count ? *launch->wrapped.items : launch->path,
		       launch->wrapped.count ? launch->wrapped.items : launch->options.argv);
	}

	int cause = errno;

	send(gate_fd, &cause, sizeof(cause), MSG_NOSIGNAL);
	_exit(CANNOT_EXEC);
}

int launch_fork(struct launch *launch, struct error *err)
{
	int gate[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gate) == 0) {
		int child_end CLEANUP(close) = gate[1];
		pid_t pid = fork();

		if (pid == 0) {
			close(gate[0]);
			run_when_released(launch, child_end);
		}
		launch->gate_fd = gate[0];
		launch->pid = pid > 0 ? pid : 0;
	}
	if (launch->pid)
		launch->pidfd = proc_open_pidfd(launch->pid);
	if (launch->pidfd < 0)
		return fail_with(err, "check the limits on processes and open files (ulimit -u -n)",
				 "cannot start %s: %s", launch->path, strerror(errno));
	return 0;
}

int launch_release(struct launch *launch, struct error *err)
{
	int gate_fd CLEANUP(close) = TAKE_FD(launch->gate_fd);
	bool is_held = launch->hold.is_done && hold_begin(launch->pid);
	int cause;

	send(gate_fd, "", 1, MSG_NOSIGNAL);
	if (is_held)
		hold_until_done(launch->pid, &launch->hold);
	/* A successful exec closes the other end. */
	if (read(gate_fd, &cause, sizeof(cause)) == sizeof(cause))
		return fail_to_run(launch->path, cause, err);
	return 0;
}

bool launch_is_released(const struct launch *launch)
{
	return launch->pid && launch->gate_fd < 0;
}

bool launch_has_ended(struct launch *launch)
{
	siginfo_t report = {0};

	/* A stop under ptrace is reported too, and is the tracer's to take. */
	if (!launch->has_ended && launch->pid &&
	    waitid(P_PID, (id_t)launch->pid, &report, WEXITED | WNOHANG | WNOWAIT) == 0 &&
	    report.si_pid && report.si_code != CLD_TRAPPED && waitpid(launch->pid, NULL, 0) > 0) {
		launch->has_ended = true;
		launch->exit_status = report.si_status + (report.si_code == CLD_EXITED ? 0 : 128);
	}
	return launch->has_ended;
}

int launch_run(struct launch *launch, struct error *err)
{
	return launch_fork(launch, err) == 0 && launch_release(launch, err) == 0
		       ? launch_wait(launch)
		       : -1;
}

void launch_command_of(string_list *command, const char *path, char **arguments)
{
	*VEC_ADD(*command) =
		format_string("%s%s", strchr(path, '/') && *path != '-' ? "" : "./", path);
	for (; arguments && *arguments; arguments++)
		*VEC_ADD(*command) = copy_string(*arguments);
	*VEC_ADD(*command) = NULL;
}

void launch_run_under(struct launch *launch, string_list *tool_words)
{
	launch->wrapped = TAKE_LEAVING(*tool_words, (string_list){0});
	launch_command_of(&launch->wrapped, launch->path, launch->options.argv + 1);
}

int launch_wait(struct launch *launch)
{
	struct pollfd ended = {.fd = launch->pidfd, .events = POLLIN};

	while (!launch_has_ended(launch) && !stop_is_requested())
		wait_for_input(&launch->pidfd, 1, NEVER);
	/* Ctrl-C reaches the command too. A signal that was sent to us alone is passed on. */
	if (!launch->has_ended && poll(&ended, 1, TERMINATE_WAIT_MS / 4) == 0)
		kill(launch->pid, SIGTERM);
	while (!launch_has_ended(launch))
		poll(&ended, 1, -1);
	return launch->exit_status;
}

void launch_free(struct launch *launch)
{
	close_at_scope_end(&launch->gate_fd);
	if (launch->pid && !launch_has_ended(launch)) {
		struct pollfd ended = {.fd = launch->pidfd, .events = POLLIN};

		kill(launch->pid, SIGTERM);
		poll(&ended, 1, TERMINATE_WAIT_MS);
		launch_has_ended(launch);
	}
	close_at_scope_end(&launch->pidfd);
	string_list_free(&launch->environment);
	string_list_free(&launch->wrapped);
	free(launch->path);
	free(launch);
}
