// Serves `Echo` of client.py with a thread for each connection, and prints its port.

import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;

class Server
{
	static volatile long counted;

	static long serve(SocketChannel channel, byte kind, long number)
		throws IOException, InterruptedException
	{
		switch (kind) {
		case 'c':
			Thread.sleep(1);
			Runtime.getRuntime().freeMemory();
			counted++;
			return serve(channel, (byte)'l', number);
		case 'n':
			return counted;
		case 't':
			try (Selector selector = Selector.open()) {
				selector.select(number);
			}
			return number;
		case 'b':
			byte[] bytes = new byte[(int)number];
			for (int at = 0; at < bytes.length; at++)
				bytes[at] = (byte)at;
			// With no loop, which would hide a call that was cut short.
			int sent = channel.write(ByteBuffer.wrap(bytes));
			if (sent != number)
				throw new IOException("sent only " + sent + " bytes");
			return number;
		case 'q':
			System.exit(0);
			return 0;
		default:
			return Long.rotateLeft(number * 6364136223846793005L, 17);
		}
	}

	static void converse(SocketChannel channel)
	{
		ByteBuffer request = ByteBuffer.allocate(9);
		try (channel) {
			while (channel.read(request) >= 0) {
				if (request.hasRemaining())
					continue;
				long reply = serve(channel, request.get(0), request.getLong(1));
				channel.write(ByteBuffer.allocate(8).putLong(0, reply));
				request.clear();
			}
		} catch (IOException | InterruptedException failure) {
			System.out.println(failure);
		}
	}

	public static void main(String[] arguments) throws IOException
	{
		ServerSocketChannel listener = ServerSocketChannel.open();
		listener.bind(new InetSocketAddress("127.0.0.1", 0));
		System.out.println(listener.socket().getLocalPort());
		while (true) {
			SocketChannel channel = listener.accept();
			new Thread(() -> converse(channel)).start();
		}
	}
}
