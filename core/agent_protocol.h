/*
 * How the agent asks rust_perf what to patch: over a socket that it opens when objects are loaded,
 * and closes before the program runs on. Each request gets one reply, and both may carry a file.
 */
#pragma once

#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "core/site.h"

/* Holds the abstract socket's name and then the secret, each ID_LENGTH characters long. */
#define AGENT_VARIABLE "RUST_PERF_AGENT"

enum { ID_LENGTH = 32 };

enum request_kind {
	/* From a program that has just begun. The reply carries the shared memory. */
	REQUEST_JOIN,
	/* Carries an executable or library. The reply carries a file of patches, or none. */
	REQUEST_PATCHES,
	/* The same, for a reply that holds a `struct call_plan`. */
	REQUEST_CALL_PLAN,
	/* The program could not map the shared memory, and runs untraced. */
	REQUEST_NO_MEMORY,
};

struct request {
	/* Anyone can see the socket's name, but only its owner can see a process's environment. */
	char secret[ID_LENGTH];
	uint32_t kind;
	uint32_t is_executable;
};

/* Addresses are as the file is linked. Patches are sorted by address, which several may share. */
struct patch {
	uint64_t address;
	uint64_t semaphore_address;
	struct site_spec spec;
};

static inline socklen_t agent_socket_address(const char *name, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	memcpy(address->sun_path + 1, name, ID_LENGTH);
	return offsetof(struct sockaddr_un, sun_path) + 1 + ID_LENGTH;
}

union file_control {
	struct cmsghdr header;
	char bytes[CMSG_LEN(sizeof(int))];
};

/* `file` may be -1. */
static inline bool send_with_file(int connection, const void *body, size_t size, int file)
{
	union file_control control = {{sizeof(control.bytes), SOL_SOCKET, SCM_RIGHTS}};
	struct iovec data = {(void *)body, size};
	struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};

	if (file >= 0) {
		memcpy(CMSG_DATA(&control.header), &file, sizeof(file));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control.bytes);
	}
	return sendmsg(connection, &message, MSG_NOSIGNAL | MSG_DONTWAIT) == (ssize_t)size;
}

/* Returns as recv does. `*file` becomes the file that came along, or -1. */
static inline ssize_t receive_with_file(int connection, void *body, size_t size, int *file)
{
	union file_control control = {0};
	struct iovec data = {body, size};
	struct msghdr message = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control.bytes),
	};
	ssize_t received = recvmsg(connection, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);

	*file = -1;
	if (received >= 0 && control.header.cmsg_len == sizeof(control.bytes) &&
	    control.header.cmsg_level == SOL_SOCKET && control.header.cmsg_type == SCM_RIGHTS)
		memcpy(file, CMSG_DATA(&control.header), sizeof(*file));
	return received;
}
