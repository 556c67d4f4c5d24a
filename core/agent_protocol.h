/*
 * How the agent asks rust_perf what to patch: over a socket that it opens when objects are loaded,
 * and closes before the program runs on. Each request gets one reply, and both may carry a file.
 */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "core/site.h"

#define AGENT_VARIABLE "RUST_PERF_AGENT"
/* For processes in another network namespace, the socket also has this path, and then its name. */
#define AGENT_SOCKET_PREFIX "/dev/shm/rust_perf-"

enum { MOST_TAKEN_PLACES = 32, ID_LENGTH = 32, FILTER_COUNT_DIGITS = 3 };

/* The value of AGENT_VARIABLE. */
struct agent_address {
	/* Of the abstract socket. */
	char name[ID_LENGTH];
	char secret[ID_LENGTH];
	/* In decimal: how many seccomp filters are known to leave the agent's system calls alive.
	 */
	char harmless_filters[FILTER_COUNT_DIGITS];
};

enum request_kind {
	/* From a program that has just begun. The reply carries the shared memory. */
	REQUEST_JOIN,
	/* The reply carries an empty `struct directory`. */
	REQUEST_DIRECTORY,
	/* Shows an executable or library. All that are new are shown before any is patched. */
	REQUEST_FILE,
	/* For such a one. The reply carries a `struct patch_file`, or nothing. */
	REQUEST_PATCHES,
	/* The new files may call for other hooks in the older ones. */
	REQUEST_UPDATE,
	/* The program could not map the shared memory, and runs untraced. */
	REQUEST_NO_MEMORY,
	/* Carries a file that a thread is about to run, itself or in a child. */
	REQUEST_EXEC,
};

struct request {
	/* Anyone can see the socket's name, but only its owner can see a process's environment. */
	char secret[ID_LENGTH];
	uint32_t kind;
	/* For REQUEST_EXEC: the thread, and whether it passes the agent's variables on. */
	uint32_t tid;
	uint32_t keeps_agent;
	/* Hooks that the last patches could not get, as the file is linked. */
	uint32_t taken_count;
	uint64_t taken[MOST_TAKEN_PLACES];
	/* Of the object's first byte, by which it is found if no file comes along. */
	uint64_t address;
};

struct reply {
	/* How much of the file that comes along to map. */
	uint64_t size_bytes;
	/* The caller's, as rust_perf sees it. */
	uint32_t pid;
	uint32_t has_hooks;
	/* If not 0, Yama must be told that this process may trace the caller. */
	uint32_t tracer;
	uint64_t inode;
};

static inline socklen_t agent_socket_address(const char *name, bool is_path,
					     struct sockaddr_un *address)
{
	size_t start = is_path ? sizeof(AGENT_SOCKET_PREFIX) - 1 : 1;

	*address = (struct sockaddr_un){AF_UNIX, AGENT_SOCKET_PREFIX};
	if (!is_path)
		address->sun_path[0] = '\0';
	__builtin_memcpy(address->sun_path + start, name, ID_LENGTH);
	return offsetof(struct sockaddr_un, sun_path) + start + ID_LENGTH;
}

/* One packet, and room for a descriptor. It points into itself, so it cannot be copied. */
struct packet {
	struct msghdr message;
	struct iovec data;
	union {
		struct cmsghdr header;
		char bytes[CMSG_LEN(sizeof(int))];
	} control;
};

/* `file` may be -1. */
static inline void packet_to_send(struct packet *packet, const void *body, size_t size, int file)
{
	*packet = (struct packet){
		{.msg_iov = &packet->data, .msg_iovlen = 1},
		{(void *)body, size},
		{{sizeof(packet->control.bytes), SOL_SOCKET, SCM_RIGHTS}},
	};
	__builtin_memcpy(CMSG_DATA(&packet->control.header), &file, sizeof(file));
	if (file >= 0) {
		packet->message.msg_control = &packet->control;
		packet->message.msg_controllen = sizeof(packet->control.bytes);
	}
}

static inline void packet_to_receive(struct packet *packet, void *body, size_t size)
{
	packet_to_send(packet, body, size, 0);
	packet->control.header.cmsg_len = 0;
}

/* The descriptor that was received, or -1. */
static inline int packet_file(const struct packet *packet)
{
	const struct cmsghdr *header = &packet->control.header;
	int file = -1;

	if (header->cmsg_len == sizeof(packet->control.bytes) && header->cmsg_level == SOL_SOCKET &&
	    header->cmsg_type == SCM_RIGHTS)
		__builtin_memcpy(&file, CMSG_DATA(header), sizeof(file));
	return file;
}
