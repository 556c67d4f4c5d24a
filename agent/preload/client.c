#include "agent/preload/client.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/prctl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

#include "agent/preload/loader.h"
#include "agent/runtime/heartbeat.h"
#include "agent/runtime/sandbox.h"
#include "agent/runtime/text.h"

enum {
	NAP_MS = 2,
	/* For a rust_perf that runs, and for one of which that is not known. */
	PATIENCE_MS = 60000,
	BLIND_PATIENCE_MS = 3000,
	SOCKET_KIND = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK,
	SEND_FLAGS = MSG_NOSIGNAL | MSG_DONTWAIT,
	RECEIVE_FLAGS = MSG_CMSG_CLOEXEC | MSG_DONTWAIT,
};

/* A copy, since programs write their titles over the environment. */
static struct agent_address address;
static uint32_t inherited_filters;

const struct agent_address *client_address_in(char *const *environment)
{
	for (; environment && *environment; environment++) {
		const char *value = text_after(*environment, AGENT_VARIABLE "=");

		if (value)
			return text_length(value) == sizeof(address) ? (const void *)value : NULL;
	}
	return NULL;
}

uint32_t harmless_filters(const struct agent_address *given)
{
	uint32_t count = 0;

	given = given ?: client_address_in(initial_environment()) ?: &address;
	for (size_t i = 0; i < FILTER_COUNT_DIGITS; i++)
		count = 10 * count + (uint32_t)(given->harmless_filters[i] - '0');
	return count;
}

/* With no system call but those that the dynamic linker has just made itself. */
uint32_t count_filters(void)
{
	static const char key[] = "\nSeccomp_filters:\t";
	long fd = safe_syscall(SYS_openat, AT_FDCWD, (long)"/proc/thread-self/status",
			       O_RDONLY | O_CLOEXEC, 0, 0);
	char text[512] = "";
	const char *wanted = key;
	uint32_t count = 0;
	bool is_done = fd < 0;

	for (long size;
	     !is_done && (size = safe_syscall(SYS_read, fd, (long)text, sizeof(text), 0, 0)) > 0;) {
		for (const char *at = text; !is_done && at < text + size; at++) {
			if (*wanted)
				wanted = *at == *wanted ? wanted + 1 : key + (*at == *key);
			else if (!(is_done = *at == '\n'))
				count = 10 * count + (uint32_t)(*at - '0');
		}
	}
	safe_close(fd);
	return count;
}

bool client_begin(void)
{
	const struct agent_address *given = client_address_in(initial_environment());

	if (!given)
		return false;
	address = *given;
	inherited_filters = count_filters();
	return inherited_filters <= harmless_filters(&address);
}

bool check_filters_are_known(void)
{
	if (count_filters() <= inherited_filters + sandbox_filter_count())
		return true;
	sandbox_forbid_all();
	return false;
}

void vouch_for_filters(void)
{
	/* What an agent calls that the dynamic linker does not, with the arguments that are fixed.
	 */
	static const long calls[][4] = {
		{SYS_socket, AF_UNIX, SOCKET_KIND, 0},
		{SYS_connect},
		{SYS_sendmsg, 0, 0, SEND_FLAGS},
		{SYS_recvmsg, 0, 0, RECEIVE_FLAGS},
		{SYS_ppoll},
		{SYS_madvise, 0, 0, MADV_WIPEONFORK},
		{SYS_madvise, 0, 0, MADV_DONTDUMP},
		{SYS_mprotect, 0, 0, PROT_READ | PROT_WRITE | PROT_EXEC},
		{SYS_mprotect, 0, 0, PROT_READ | PROT_EXEC},
		{SYS_mmap, 0, 0, PROT_READ | PROT_WRITE},
		{SYS_mremap},
		{SYS_munmap},
		{SYS_getpid},
		{SYS_getppid},
		{SYS_rt_sigprocmask},
		{SYS_gettid},
		{SYS_prctl, PR_GET_NAME},
		{SYS_prctl, PR_SET_PTRACER},
		{SYS_process_vm_readv},
		{SYS_nanosleep},
		{SYS_sched_yield},
		{SYS_clock_gettime, CLOCK_MONOTONIC},
		{SYS_clock_gettime, CLOCK_REALTIME},
		{SYS_newfstatat},
	};
	struct agent_address *given = (void *)client_address_in(initial_environment());
	uint32_t count = inherited_filters + sandbox_filter_count();

	for (size_t i = 0; i < sizeof(calls) / sizeof(*calls); i++)
		if (!sandbox_spares(calls[i][0], calls[i][1], calls[i][2], calls[i][3], 0, 0))
			return;
	for (size_t i = FILTER_COUNT_DIGITS; given && i-- > 0; count /= 10)
		given->harmless_filters[i] = (char)('0' + count % 10);
}

static bool connect_to_tracer(struct client *client)
{
	struct sockaddr_un name;

	client->connection = (int)safe_syscall(SYS_socket, AF_UNIX, SOCKET_KIND, 0, 0, 0);
	for (int is_path = 0; client->connection >= 0 && is_path <= 1; is_path++) {
		socklen_t length = agent_socket_address(address.name, is_path, &name);

		if (safe_syscall(SYS_connect, client->connection, (long)&name, length, 0, 0) == 0)
			return true;
	}
	return false;
}

static bool client_send(struct client *client, struct request *request, int file)
{
	struct packet packet;

	put_bytes(request->secret, address.secret, ID_LENGTH);
	packet_to_send(&packet, request, sizeof(*request), file);
	client->has_given_up = client->has_given_up ||
			       (client->connection < 0 && !connect_to_tracer(client)) ||
			       safe_syscall(SYS_sendmsg, client->connection, (long)&packet.message,
					    SEND_FLAGS, 0, 0) != sizeof(*request);
	client->has_sent |= !client->has_given_up;
	return !client->has_given_up;
}

/* Before there is shared memory, the time of the socket's file tells of the last beat. */
static bool is_worth_joining(int waited_ms)
{
	struct sockaddr_un name;
	struct stat status = {0};
	struct timespec now = {0};

	agent_socket_address(address.name, true, &name);
	if (safe_syscall(SYS_newfstatat, AT_FDCWD, (long)name.sun_path, (long)&status, 0, 0) != 0 ||
	    safe_syscall(SYS_clock_gettime, CLOCK_REALTIME, (long)&now, 0, 0, 0) != 0)
		return waited_ms < BLIND_PATIENCE_MS;
	return (now.tv_sec - status.st_mtim.tv_sec) * 1000 +
		       (now.tv_nsec - status.st_mtim.tv_nsec) / 1000000 <
	       LONGEST_SILENCE_MS;
}

static bool wait_for_reply(int connection)
{
	struct pollfd readable = {.fd = connection, .events = POLLIN};
	struct beat_watch watch = {0};

	for (int waited_ms = 0; waited_ms < PATIENCE_MS; waited_ms += NAP_MS) {
		struct timespec nap = {0, NAP_MS * 1000000L};
		long ready;

		/* The kernel counts the time down across signals. */
		do
			ready = safe_syscall(SYS_ppoll, (long)&readable, 1, (long)&nap, 0, 0);
		while (ready == -EINTR);
		if (ready != 0)
			return ready > 0;
		if (!(runtime.tracer_state ? watch_beats(&watch, NAP_MS * 1000)
					   : is_worth_joining(waited_ms)))
			break;
	}
	return false;
}

void *client_ask(struct client *client, struct request *request, int file, struct reply *reply)
{
	bool is_shared = request->kind == REQUEST_JOIN;
	struct packet packet;

	*reply = (struct reply){0};
	packet_to_receive(&packet, reply, sizeof(*reply));
	client->has_given_up = !client_send(client, request, file) ||
			       !wait_for_reply(client->connection) ||
			       safe_syscall(SYS_recvmsg, client->connection, (long)&packet.message,
					    RECEIVE_FLAGS, 0, 0) != sizeof(*reply);

	int fd = packet_file(&packet);
	void *mapped = fd < 0 ? NULL
			      : safe_mmap(0, reply->size_bytes, PROT_READ | PROT_WRITE,
					  is_shared ? MAP_SHARED | MAP_NORESERVE : MAP_PRIVATE, fd);

	safe_close(fd);
	return mapped;
}

void client_disconnect(struct client *client)
{
	safe_close(client->connection);
	client->connection = -1;
}
