/* The few kernel fields that the programs read. CO-RE finds their offsets at load time. */
#pragma once

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

typedef struct {
	int counter;
} atomic_t;

struct signal_struct {
	atomic_t live;
	unsigned int flags;
	int group_exit_code;
	struct task_struct *group_exec_task;
};

enum { SIGNAL_GROUP_EXIT = 4 };

struct qstr {
	const unsigned char *name;
};

struct dentry {
	struct qstr d_name;
};

struct path {
	struct dentry *dentry;
};

struct inode {
	unsigned int i_nlink;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
};

struct vm_area_struct {
	unsigned long vm_start;
	unsigned long vm_end;
	unsigned long vm_flags;
	unsigned long vm_pgoff;
	struct file *vm_file;
};

struct fdtable {
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct mm_struct {
	unsigned long start_code;
	unsigned long end_code;
	struct file *exe_file;
};

struct linux_binprm {
	const char *filename;
};

struct bpf_iter__task_vma {
	struct vm_area_struct *vma;
};

struct sched_info {
	unsigned long long run_delay;
};

struct list_head {
	struct list_head *next;
};

struct kernfs_node {
	const char *name;
	unsigned long long id;
};

struct cgroup_root {
	int hierarchy_id;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
};

struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
	struct cgroup_root *root;
};

struct cgrp_cset_link {
	struct cgroup *cgrp;
	struct list_head cgrp_link;
};

struct css_set {
	struct list_head cgrp_links;
};

struct task_struct {
	struct css_set *cgroups;
	struct sched_info sched_info;
	int pid;
	int tgid;
	struct mm_struct *mm;
	struct files_struct *files;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct signal_struct *signal;
};

struct trace_event_raw_mmap_lock {
	unsigned long long memcg_id;
};

#ifdef __TARGET_ARCH_arm64
struct pt_regs {
	unsigned long long regs[31];
	int syscallno;
};

enum { SYS_MUNMAP = 215, SYS_MREMAP = 216, SYS_MMAP = 222, SYS_MPROTECT = 226 };

#define SYSTEM_CALL_NUMBER(call) (call)->syscallno
#define SYSTEM_CALL_ARGUMENTS(call)                                                 \
	{                                                                           \
		(call)->regs[0], (call)->regs[1], (call)->regs[2], (call)->regs[3], \
			(call)->regs[4]                                             \
	}
#else
struct pt_regs {
	unsigned long di, si, dx, r10, r8, orig_ax;
};

enum { SYS_MMAP = 9, SYS_MPROTECT = 10, SYS_MUNMAP = 11, SYS_MREMAP = 25 };

#define SYSTEM_CALL_NUMBER(call) (call)->orig_ax
#define SYSTEM_CALL_ARGUMENTS(call)                                         \
	{                                                                   \
		(call)->di, (call)->si, (call)->dx, (call)->r10, (call)->r8 \
	}
#endif

enum { PROT_EXEC = 4, MAP_FIXED = 0x10, MAP_ANONYMOUS = 0x20, MREMAP_FIXED = 2, SIGSTOP = 19 };

#pragma clang attribute pop
