/* Sending: drivers/socket/tx.c, and how daemon/worker.c parks a queue. */
#define RX 0
#include "ring.pml"

/* This packet is too large, so it is counted and not sent. */
#define UNSENDABLE(p) (NUMBER(p) == 1)
#define IS_SENT(p) (BEHIND(p, words[SLOT(p)]) != 1)

byte batch_end[SLOTS];

byte reserved, finished; /* packets, and claimers */
byte next_on_wire;

proctype claimer(byte me, max) {
	byte first, got, seen;
	short open;

	do
	:: reserved >= PACKETS -> break
	:: else ->
		claim();
		if
		:: got == 0 -> sleep()
		:: else ->
			atomic { borrow(); reserved = reserved + got }
			do
			:: d_step {
				got > 0;
				got--;
				payload[SLOT(first + got)] = 1 + NUMBER(first + got);
				true_drops = true_drops + UNSENDABLE(first + got);
				on_loan[SLOT(first + got)] = 0;
				words[SLOT(first + got)] = LAP(first + got)
			}
			:: d_step { got == 0; first = 0 }; break
			od;
			ring_bell(daemon_asleep, daemon_bell)
		fi
	od;
	finished++
}

/* A message for each packet from the head on, up to one that is not to be sent. */
inline gather() {
#ifndef BUG_OLD_BATCH_STAYS_CURRENT
	batch_sequence = STALE;
#endif
	do
	:: d_step {
		count < SLOTS && IS_SENT(head + count) && !UNSENDABLE(head + count);
		assert(words[SLOT(head + count)] == LAP(head + count)); /* else -EPROTO */
		/* A compiler may clear a struct before it fills it in. */
		moved[count] = 1; batch_end[count] = 0
	};
		d_step { moved[count] = 0; batch_end[count] = head + count + 1; count++ }
	:: else -> break
	od;
	atomic { batch_count = count; count = 0 }
	batch_sequence = sequence
}

/* sendmmsg(), which may take none. A kill does not part a message from its length. */
inline send() {
	do
	:: d_step {
		count < batch_count;
		next_on_wire = next_on_wire + UNSENDABLE(FIRST + next_on_wire) + 1;
		assert(!on_loan[SLOT(head + count)] && payload[SLOT(head + count)] == next_on_wire);
		true_packets++;
		moved[count] = 1;
		count++
	}
	:: break
	od
}

inline complete() {
	if
	:: d_step {
		count > 0;
		assert(batch_end[count - 1] > head); /* else the queue ends as damaged */
		head = batch_end[count - 1];
		packets = packets + count;
		count = 0
	}; commit()
	:: else
	fi
}

inline park() {
	daemon_asleep = 1;
	if
#ifndef BUG_PARKS_WITHOUT_A_LOOK
	:: IS_SENT(head)
#endif
	:: else ->
		daemon_bell -> daemon_bell = 0
	fi;
	daemon_asleep = 0
}

inline serve() {
	do
	:: d_step { IS_SENT(head) && UNSENDABLE(head); drops++; head++ }; commit()
	:: IS_SENT(head) && !UNSENDABLE(head) -> gather(); send(); complete()
	:: else -> park()
	od
}

proctype daemon() {
	bit resumed;

	do
	:: {
		if
		:: resumed ->
			resume();
#ifndef BUG_NO_REPLAY
			count = MOVED;
#endif
			complete()
		:: else
		fi;
		serve()
	} unless { atomic { killed -> resumed = 1; roll_back() } }
	od
}

init {
	atomic {
		ring_init();
		run daemon();
		run claimer(0, 2);
#if CLAIMERS > 1
		run claimer(1, 1)
#endif
	}
	kill_and_wait();
	assert(finished == CLAIMERS && true_packets + true_drops == reserved)
}
