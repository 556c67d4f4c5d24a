/* Which processes belong to a service: those of a cgroup, or those of -p with their descendants. */
#pragma once

#include "process/target.h"

/* For a cgroup that is missing or empty it fails, unless the target is patient. */
int service_open(struct target *target, struct error *err);
void service_free(struct service *service);

/* Fills in all that belong now. */
void service_list(struct target *target, struct int_map *members);
/* For a process that would belong: whether it is one of process/own_processes.h. */
bool service_leaves_out(struct target *target, pid_t pid);
/* False only for a process that is known not to belong. */
bool service_may_hold(struct target *target, pid_t pid);

/* Where the cgroup is now. One that was missing is searched for again, now and then. */
struct cgroup_place service_locate_cgroup(struct target *target);
/* For an executable with something to time: its next run counts from the start, however late. */
void service_keep_program(struct target *target, struct binary *executable);
