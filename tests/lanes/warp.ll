; A warp on one CPU thread. Its 32 threads have a stack each, and take turns: a thread runs until it comes to a shuffle,
; vote or sync, leaves its value there, and hands on to the next. emulator.py adds @run_thread, which calls the kernel.

@contexts = internal global [33 x [64 x i64]] zeroinitializer, align 16  ; a jmp_buf for each thread, and the caller's
@mail = internal global [2 x [32 x i32]] zeroinitializer  ; the early threads post again before the late ones have read
@round = internal global i32 0
@site = internal global i32 0
@started = internal global i32 0
@reversal = internal global i32 0  ; a thread's number is its turn xor this
@thread = internal global i32 0
@warp = internal global i32 0
@block = internal global i32 0
@warps = internal global i32 0
@blocks = internal global i32 0
@stacks = internal global ptr null
@parameters = internal global ptr null

declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn
declare void @llvm.stackrestore.p0(ptr)
declare void @run_thread(ptr)

; Returns 0, or 1 if the threads diverged.
define i64 @launch(i32 %blocks, i32 %warps, i32 %reversal, ptr %parameters, ptr %stacks) noinline {
  store i32 %blocks, ptr @blocks
  store i32 %warps, ptr @warps
  store i32 %reversal, ptr @reversal
  store i32 %reversal, ptr @thread
  store i32 0, ptr @started
  store ptr %stacks, ptr @stacks
  store ptr %parameters, ptr @parameters
  %ending = call i32 @_setjmp(ptr getelementptr ([64 x i64], ptr @contexts, i32 32))
  switch i32 %ending, label %diverged [i32 0, label %begin  i32 1, label %done]
begin:
  call void @start_thread()
  unreachable
done:
  ret i64 0
diverged:
  ret i64 1
}

define internal void @end(i32 %ending) noreturn {
  call void @_longjmp(ptr getelementptr ([64 x i64], ptr @contexts, i32 32), i32 %ending)
  unreachable
}

define internal void @start_thread() noinline noreturn {
  %before = load i32, ptr @started
  %started = add i32 %before, 1
  store i32 %started, ptr @started
  %stacks = load ptr, ptr @stacks
  %top = getelementptr [STACK_BYTES x i8], ptr %stacks, i32 %started
  call void @llvm.stackrestore.p0(ptr %top)
  call void @run_grid()
  unreachable
}

; The warps run one after another, the last first, since nothing may depend on their order.
define internal void @run_grid() noinline noreturn {
begin:
  %warps = load i32, ptr @warps
  %blocks = load i32, ptr @blocks
  %all = mul i32 %warps, %blocks
  %parameters = load ptr, ptr @parameters
  br label %next
next:
  %left = phi i32 [%all, %begin], [%slot, %next]
  %slot = sub i32 %left, 1
  %block = udiv i32 %slot, %warps
  %warp = urem i32 %slot, %warps
  store i32 %block, ptr @block
  store i32 %warp, ptr @warp
  call void @run_thread(ptr %parameters)
  call ptr @meet(i32 -1, i32 0)
  %more = icmp ne i32 %slot, 0
  br i1 %more, label %next, label %done
done:
  call void @end(i32 1)
  unreachable
}

; Waits until all threads have come to the same site, and gives their 32 values.
define internal ptr @meet(i32 %site, i32 %value) noinline {
  %thread = load i32, ptr @thread
  %reversal = load i32, ptr @reversal
  %turn = xor i32 %thread, %reversal
  %leads = icmp eq i32 %turn, 0
  %leaders = load i32, ptr @site
  %expected = select i1 %leads, i32 %site, i32 %leaders
  store i32 %expected, ptr @site
  %together = icmp eq i32 %site, %expected
  br i1 %together, label %post, label %diverged
diverged:
  call void @end(i32 2)
  unreachable
post:
  %last_round = load i32, ptr @round
  %new_round = zext i1 %leads to i32
  %round = xor i32 %last_round, %new_round
  store i32 %round, ptr @round
  %mail = getelementptr [32 x i32], ptr @mail, i32 %round
  %box = getelementptr i32, ptr %mail, i32 %thread
  store i32 %value, ptr %box
  %after = add i32 %turn, 1
  %next_turn = and i32 %after, 31
  %next = xor i32 %next_turn, %reversal
  store i32 %next, ptr @thread
  %own = getelementptr [64 x i64], ptr @contexts, i32 %thread
  %resumed = call i32 @_setjmp(ptr %own)
  %leaving = icmp eq i32 %resumed, 0
  br i1 %leaving, label %leave, label %back
leave:
  %started = load i32, ptr @started
  %all_started = icmp eq i32 %started, 32
  br i1 %all_started, label %resume, label %start
start:
  call void @start_thread()
  unreachable
resume:
  %other = getelementptr [64 x i64], ptr @contexts, i32 %next
  call void @_longjmp(ptr %other, i32 1)
  unreachable
back:
  ret ptr %mail
}

; NVIDIA's instructions, each with the number of its call site put first.

define i32 @emulated.read.ptx.sreg.tid.x(i32 %site) {
  %thread = load i32, ptr @thread
  ret i32 %thread
}

define i32 @emulated.read.ptx.sreg.tid.y(i32 %site) {
  %warp = load i32, ptr @warp
  ret i32 %warp
}

define i32 @emulated.read.ptx.sreg.ntid.y(i32 %site) {
  %warps = load i32, ptr @warps
  ret i32 %warps
}

define i32 @emulated.read.ptx.sreg.ctaid.x(i32 %site) {
  %block = load i32, ptr @block
  ret i32 %block
}

define void @emulated.bar.warp.sync(i32 %site, i32 %members) {
  call ptr @meet(i32 %site, i32 0)
  ret void
}

define i32 @emulated.shfl.sync.idx.i32(i32 %site, i32 %members, i32 %value, i32 %source, i32 %clamp) {
  %mail = call ptr @meet(i32 %site, i32 %value)
  %thread = and i32 %source, 31
  %box = getelementptr i32, ptr %mail, i32 %thread
  %received = load i32, ptr %box
  ret i32 %received
}

define i32 @emulated.vote.ballot.sync(i32 %site, i32 %members, i1 %vote) {
  %value = zext i1 %vote to i32
  %mail = call ptr @meet(i32 %site, i32 %value)
  %values = load <32 x i32>, ptr %mail, align 4
  %votes = icmp ne <32 x i32> %values, zeroinitializer
  %ballot = bitcast <32 x i1> %votes to i32
  ret i32 %ballot
}

; Each nibble of the selector picks one of eight bytes; with its top bit set, that byte's sign fills the result's byte.
define i32 @emulated.prmt(i32 %site, i32 %low, i32 %high, i32 %selector) {
begin:
  %wide_low = zext i32 %low to i64
  %wide_high = zext i32 %high to i64
  %upper = shl i64 %wide_high, 32
  %both = or i64 %upper, %wide_low
  %bytes = bitcast i64 %both to <8 x i8>
  br label %next
next:
  %place = phi i32 [0, %begin], [%after, %next]
  %before = phi <4 x i8> [zeroinitializer, %begin], [%result, %next]
  %distance = shl i32 %place, 2
  %nibble = lshr i32 %selector, %distance
  %which = and i32 %nibble, 7
  %byte = extractelement <8 x i8> %bytes, i32 %which
  %sign = ashr i8 %byte, 7
  %flag = and i32 %nibble, 8
  %plain = icmp eq i32 %flag, 0
  %chosen = select i1 %plain, i8 %byte, i8 %sign
  %result = insertelement <4 x i8> %before, i8 %chosen, i32 %place
  %after = add i32 %place, 1
  %more = icmp ult i32 %after, 4
  br i1 %more, label %next, label %done
done:
  %word = bitcast <4 x i8> %result to i32
  ret i32 %word
}
