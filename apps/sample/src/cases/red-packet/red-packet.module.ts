import { Module } from '@nestjs/common';
import { GrabSaver } from './grab-saver.js';
import { PacketRepository } from './packet.repository.js';
import { RedPacketController } from './red-packet.controller.js';
import { RedPacketService } from './red-packet.service.js';

@Module({ controllers: [RedPacketController], providers: [RedPacketService, PacketRepository, GrabSaver] })
export class RedPacketModule {}
