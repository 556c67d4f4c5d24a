#!/usr/bin/env bats
# One small server in each of four runtimes, in a storm of tracers.

load hosts

PROTOCOL="echo"

@test "node is unharmed, and counted as by itself" {
	adopt /usr/bin/node
	cp "$HERE/server.js" .
	SPANS=("-f uv_try_write" "-f uv_timer_*" "-f uv_*write* -f uv_now" "-f node::StreamBase::*"
		"-f malloc -f free" "-f epoll_*wait -f read -f write")
	COUNTED=("-f|uv_loadavg")
	expect_unharmed_server server.js
}

@test "CPython is unharmed, and counted as by its collector" {
	adopt "$PYTHON"
	cp "$HERE/server.py" .
	SPANS=("-b *" "-b function -f PyEval_SaveThread" "-f _PyEval_EvalFrameDefault" "-f PyLong_* -f PyBytes_*"
		"-f malloc -f free" "-f epoll_wait -f recv -f send" "-f pthread_cond_*")
	COUNTED=("-f|getppid" "-b|gc")
	expect_unharmed_server -IS server.py
}

@test "JVM is unharmed, and counted as by itself" {
	local home
	home=$(realpath /usr/lib/jvm/default-java)
	# It finds its other files relative to its code.
	cp -rs "$home" jvm
	(cd "$home" && cp --remove-destination --parents lib/*.so lib/server/libjvm.so "$SCRATCH/jvm")
	copy_libraries "$home"/lib/{server/libjvm,libzip}.so
	adopt "$home/bin/java" jvm/bin
	cp "$BUILD/hosts/Server.class" .
	SPANS=("-b gc,vmops,safepoint" "-b thread,method__compile" "-f JVM_[A-E]*" "-f Java_sun_nio_ch_*"
		"-f malloc -f free" "-f epoll_wait -f read -f write" "-f pthread_cond_*")
	COUNTED=("-f|JVM_FreeMemory" "-b|thread__sleep")
	expect_unharmed_server -Xmx96m -XX:-UsePerfData -cp . Server
}

@test "tokio is unharmed, and counted as by itself" {
	adopt "$BUILD/cargo/release/echo"
	SPANS=("-b request" "-b request -f tokio::net::*" "-f tokio::*" "-f tokio::runtime::time::*"
		"-f malloc -f free" "-f epoll_wait -f recv -f send" "-f syscall")
	COUNTED=("-f|echo::answer_counted" "-b|request|--where|label == counted")
	expect_unharmed_server
}
