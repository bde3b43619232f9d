#!/bin/bash
# Process 1 of a User-Mode Linux guest, whose root is the files of the host that it runs on.
# The kernel's command line sets $name, $address and $subnet.
set -euo pipefail
export PATH=/usr/sbin:/usr/bin

mount -t proc proc /proc
mount -t sysfs sysfs /sys
ln -s /proc/self/fd /dev/fd
[ "$name" = desk ] || { ln -s fd/1 /dev/stdout; ln -s fd/2 /dev/stderr; }
mkdir -p /dev/{pts,shm}
mount -t devpts devpts /dev/pts
mkdir -p /srv/nfs{,3} /var/lib/nfs
for folder in /run /tmp /var/{tmp,spool,lib/nfs} /dev/shm; do mount -t tmpfs tmpfs $folder; done
chmod 755 /run /var/spool
hostname "$name"
ip -batch - <<END
link set lo up
address add $address/24 dev vec0
link set vec0 up
END

if [ "$name" = desk ]; then exec /usr/lib/systemd/systemd --unit=lab.service; fi

install -d -o munge -g munge /run/munge
setpriv --reuid munge --regid munge --clear-groups munged --force --log-file /run/munge/log

if [ "$name" = filer ]; then
    # No delegations. With them, Linux 7.2 can retry an open for ever if another client replaces the file meanwhile.
    echo 0 > /proc/sys/fs/leases-enable
    modprobe nfsd
    mount -t nfsd nfsd /proc/fs/nfsd
    mount -t tmpfs tmpfs /srv/nfs
    mkdir /run/rpc_pipefs
    mount -t rpc_pipefs rpc_pipefs /run/rpc_pipefs
    # This tells the server that no client has anything to reclaim, which spares its grace period.
    nfsdcld --pipefsdir /run/rpc_pipefs --storagedir /var/lib/nfs/clients
    touch /var/lib/nfs/{etab,rmtab}
    exportfs -o rw,fsid=0,no_subtree_check "$subnet:/srv/nfs"
    echo _rpc:x:4300:65534::/run/rpcbind:/usr/sbin/nologin >> /etc/passwd
    rpcbind
    rpc.mountd
    rpc.nfsd 4
    mkdir /var/spool/slurmctld
    slurmctld
else
    # The default of 30 s would only slow a test that waits for unflushed data. This fails it.
    echo 60000 > /proc/sys/vm/dirty_expire_centisecs
    modprobe --all nfsv3 nfsv4
    until mount.nfs filer:/ /srv/nfs -o vers=4.2,retry=0; do sleep 0.5; done
    mount.nfs filer:/srv/nfs /srv/nfs3 -o vers=3,nolock
    if [ "$name" != head ]; then slurmd; fi
fi

mkdir -m 755 /run/sshd
/usr/sbin/sshd
echo The guest is up.
while :; do sleep infinity & wait; done
