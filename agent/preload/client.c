#include "agent/preload/client.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 3 };

/* Not getenv: some programs define their own, which is not ready this early. */
static const char *find_address(void)
{
	static const char prefix[] = AGENT_VARIABLE "=";

	for (char **setting = environ; *setting; setting++)
		if (strncmp(*setting, prefix, strlen(prefix)) == 0)
			return *setting + strlen(prefix);
	return NULL;
}

bool client_init(struct client *client)
{
	const char *address = find_address();

	client->connection = -1;
	if (!address || strlen(address) != sizeof(client->address))
		return false;
	memcpy(client->address, address, sizeof(client->address));
	return true;
}

static bool connect_to_tracer(struct client *client)
{
	struct sockaddr_un address;
	socklen_t length = agent_socket_address(client->address, &address);

	client->connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	return client->connection >= 0 && connect(client->connection, &address, length) == 0;
}

static bool wait_for_reply(int connection)
{
	struct pollfd readable = {.fd = connection, .events = POLLIN};
	struct timespec patience = {PATIENCE_SECONDS, 0};
	int ready;

	/* The raw call counts the time down across signals; glibc's wrapper does not. */
	do
		ready = (int)syscall(SYS_ppoll, &readable, 1, &patience, NULL, 0);
	while (ready < 0 && errno == EINTR);
	return ready > 0;
}

int client_ask(struct client *client, struct request *request, int file)
{
	int reply_file = -1;
	char reply;

	if (client->has_given_up)
		return -1;
	memcpy(request->secret, client->address + ID_LENGTH, ID_LENGTH);
	client->has_given_up =
		(client->connection < 0 && !connect_to_tracer(client)) ||
		!send_with_file(client->connection, request, sizeof(*request), file) ||
		!wait_for_reply(client->connection) ||
		receive_with_file(client->connection, &reply, 1, &reply_file) != 1;
	return reply_file;
}

void client_disconnect(struct client *client)
{
	if (client->connection >= 0)
		close(client->connection);
	client->connection = -1;
}
